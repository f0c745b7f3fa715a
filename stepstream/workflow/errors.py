"""The errors of workflows."""

from collections.abc import Iterable

from stepstream.errors import StepstreamError


class WorkflowError(StepstreamError):
    """A workflow file or its state is missing or wrong, or cannot be read or written."""


class Refusal(WorkflowError):
    """The workflow does not allow what was asked. Nothing has changed."""


def listed(names: Iterable[str]) -> str:
    """Names for a message."""
    return ", ".join(names) or "(none)"
