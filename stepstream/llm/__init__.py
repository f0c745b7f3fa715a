"""Models, messages, tools, an agent and token budgets."""

from typing import TYPE_CHECKING

from stepstream.base.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.llm.approvals import Decision
    from stepstream.llm.budget import Budget, BudgetError
    from stepstream.llm.chat import ChatModel
    from stepstream.llm.conversation import Messages, Remove
    from stepstream.llm.errors import ContextOverflowError, ModelError
    from stepstream.llm.fake import FakeModel
    from stepstream.llm.loop import AgentState, agent
    from stepstream.llm.messages import Message, ToolCall, Usage
    from stepstream.llm.model import Model
    from stepstream.llm.tokens import count_tokens, fit
    from stepstream.llm.tools import Tool, ToolError, as_tool
    from stepstream.llm.transcript import Transcript

__all__ = [
    "AgentState",
    "Budget",
    "BudgetError",
    "ChatModel",
    "ContextOverflowError",
    "Decision",
    "FakeModel",
    "Message",
    "Messages",
    "Model",
    "ModelError",
    "Remove",
    "Tool",
    "ToolCall",
    "ToolError",
    "Transcript",
    "Usage",
    "agent",
    "as_tool",
    "count_tokens",
    "fit",
]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.llm.approvals": "Decision",
            "stepstream.llm.budget": "Budget BudgetError",
            "stepstream.llm.chat": "ChatModel",
            "stepstream.llm.conversation": "Messages Remove",
            "stepstream.llm.errors": "ContextOverflowError ModelError",
            "stepstream.llm.fake": "FakeModel",
            # Not agent.py: importing a module of that name would hide the function.
            "stepstream.llm.loop": "AgentState agent",
            "stepstream.llm.messages": "Message ToolCall Usage",
            "stepstream.llm.model": "Model",
            "stepstream.llm.tokens": "count_tokens fit",
            "stepstream.llm.tools": "Tool ToolError as_tool",
            "stepstream.llm.transcript": "Transcript",
        },
    )
