"""JSON workflows: hold a coding agent to a process, or run the same file unattended."""

# `check` runs before each of an agent's tool calls, and pays for every import on its path. So this
# package uses `json` and named tuples where the rest of stepstream uses msgspec.

from typing import TYPE_CHECKING

from stepstream.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.workflow.errors import Refusal, WorkflowError
    from stepstream.workflow.guard.conversation import Conversation, Reply

__all__ = ["Conversation", "Refusal", "Reply", "WorkflowError"]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.workflow.guard.conversation": "Conversation Reply",
            "stepstream.workflow.errors": "Refusal WorkflowError",
        },
    )
