"""Asking a person whether a tool call may run."""

from typing import Any

from msgspec import Struct

from stepstream import Runtime
from stepstream.llm.messages import ToolCall
from stepstream.llm.tools.tool import Tool, ToolError

APPROVAL_KEY = "approve_tool"
"""The key of an approval's interrupt. Its value has `tool`, `call_id` and `arguments`."""


class Decision(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An answer to an approval that says more than True or False.

    Attributes:
        approved: Whether the call may run.
        reason: Words for the model to read with the call's result.
        arguments: JSON arguments to call the tool with, in place of all of the model's.
    """

    approved: bool
    reason: str = ""
    arguments: dict[str, Any] | None = None


async def ask_approval(
    rt: Runtime, tool: Tool, call: ToolCall, arguments: dict[str, Any]
) -> Decision:
    """The person's decision. Edited arguments that do not fit bring the question back.

    The engine refuses an answer of any other type, so nothing approves by being truthy.
    """
    question = {"tool": call.name, "call_id": call.id, "arguments": arguments}
    while True:
        answer = await rt.interrupt(APPROVAL_KEY, question, answer=bool | Decision)
        decision: Decision = Decision(answer) if type(answer) is bool else answer
        try:
            if decision.approved and decision.arguments is not None:
                tool.check(decision.arguments)
            return decision
        except ToolError as error:
            question = {**question, "error": str(error)}
