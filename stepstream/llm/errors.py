"""The ways in which a call to a model fails."""

from stepstream.errors import StepstreamError


class ModelError(StepstreamError):
    """A model gave no whole reply. The keyword arguments are kept as attributes.

    Args:
        message: What went wrong.
        retryable: Whether the default `Retry` tries the node again.
        retry_after: The least number of seconds to wait before that, if the provider asked.
        status: The provider's HTTP status, if it gave one.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = True,
        retry_after: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.status = status


class ContextOverflowError(ModelError):
    """The messages do not fit in the model's context window, so the same call cannot succeed.

    Args:
        message: What went wrong.
        status: The provider's HTTP status, if it gave one.
    """

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message, retryable=False, status=status)


class RefusalError(ModelError):
    """The model declined to answer, or the provider's content filter stopped it. It is not retried.

    Args:
        message: What went wrong.
        text: What the model said, which is kept as an attribute. A filter may leave it empty.
        status: The provider's HTTP status, if it gave one.
    """

    def __init__(self, message: str, *, text: str = "", status: int | None = None) -> None:
        super().__init__(message, retryable=False, status=status)
        self.text = text


def is_retryable_status(status: int) -> bool:
    """Whether a provider that answered with this HTTP status may yet take the same call."""
    return status in (408, 409, 429) or status >= 500
