"""What release 0.1.0 let users import, and the names under which it stored its own classes."""

import importlib

import msgspec
import pytest

from stepstream import (
    Command,
    Interrupt,
    Json,
    Overwrite,
    Resume,
    Send,
    open_store,
)
from stepstream.checkpoint.format.codec import Packer
from stepstream.llm import (
    AgentState,
    Decision,
    FakeModel,
    Message,
    ModelCall,
    Remove,
    ToolCall,
    Usage,
    agent,
)
from stepstream.llm.agents.tool_node import PendingCall
from stepstream.workflow.unattended import Progress

EXPORTS = {
    "stepstream": """END START CheckpointsPart Codec Command CompiledGraph CustomPart DebugEvent
        DebugPart ErrorPart Failure GraphError Interrupt InterruptPart Json MessageChunk
        MessagesPart Mode NodeTimeoutError Overwrite Private Result Resume ResumeError Retry Runtime
        Send StateGraph StepLimitError StepstreamError Store StoreError Stream StreamPart TaskEvent
        TasksPart ThreadConflictError UpdateError UpdatesPart ValuesPart Writes get_runtime
        keep_last open_store to_json""",
    "stepstream.checkpoint": """Change Codec Database Progress Record Store ThreadInfo Transaction
        open_store replicate""",
    "stepstream.llm": """APPROVAL_KEY AgentState Budget BudgetError ChatModel ContextOverflowError
        Decision FakeModel Message Messages Model ModelCall ModelError Remove Reply Request Tool
        ToolCall ToolError Transcript Usage agent as_tool count_tokens fit""",
    "stepstream.llm.chat": "observe_models",
    "stepstream.llm.langchain": """LangChainMessages as_model as_tool from_langchain reducer_for
        stored_types to_langchain""",
    "stepstream.otel": "Tracing",
    "stepstream.runs": """OWNER Backend Event Follower InputError NotFoundError RunContext RunInfo
        Runs TooManyRunsError UnavailableError""",
    "stepstream.runs.runner": "Job Runner",
    "stepstream.runs.temporal": "Temporal TemporalBackend Worker",
    "stepstream.server": "UI_MODES App StreamResponse Turn create_app read_turn",
    "stepstream.testing": "StoreConformance",
    "stepstream.workflow": "Conversation Refusal Reply WorkflowError",
    "stepstream.workflow.unattended": "compile_workflow",
}

STORED_IN = {
    "stepstream.base.control": [Command, Interrupt, Json, Resume, Send],
    "stepstream.channels.reducers": [Overwrite],
    "stepstream.llm.approvals": [Decision],
    "stepstream.llm.calling": [PendingCall],
    "stepstream.llm.conversation": [Remove],
    "stepstream.llm.loop": [AgentState, ModelCall],
    "stepstream.llm.messages": [Message, ToolCall, Usage],
    "stepstream.workflow.unattended": [Progress],
}


@pytest.mark.parametrize("path", EXPORTS)
def test_a_documented_path_still_gives_its_names(path):
    module, names = importlib.import_module(path), EXPORTS[path].split()
    assert [name for name in names if not hasattr(module, name)] == []
    assert set(names) <= set(getattr(module, "__all__", names))


@pytest.mark.parametrize(
    ("module", "cls"), [(module, cls) for module, classes in STORED_IN.items() for cls in classes]
)
def test_a_stored_name_finds_our_class_beside_a_users_class_of_that_name(module, cls):
    namesake = msgspec.defstruct(cls.__name__, [], module="shop")
    assert Packer([cls, namesake]).lookup(f"{module}.{cls.__name__}").cls is cls


async def test_a_waiting_agent_is_stored_under_the_released_names():
    def pay(amount: int) -> str:
        """Pay."""
        return "paid"

    graph = agent(FakeModel([FakeModel.call("pay", amount=5)]), [pay], approve=["pay"])
    async with open_store(":memory:") as store:
        await graph.compile(store=store).invoke({"messages": "Pay."}, thread="t")
        stored = b"".join(change.record.body for change in await store.changes())
    assert b"stepstream.llm.messages.Message" in stored
    assert b"stepstream.llm.calling.PendingCall" in stored
