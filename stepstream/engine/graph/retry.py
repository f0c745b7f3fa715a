"""When, and after how long, a failed node is tried again."""

from collections.abc import Callable

from msgspec import Struct

from stepstream.errors import GraphError, StepstreamError

_PROGRAMMING_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    ImportError,
    LookupError,
    NameError,
    NotImplementedError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)


def is_transient(error: Exception) -> bool:
    """Whether another attempt could end differently: `error` is not a fault in the program."""
    if isinstance(error, ExceptionGroup):
        return all(map(is_transient, error.exceptions))
    if isinstance(error, StepstreamError):
        return error.retryable
    return not isinstance(error, _PROGRAMMING_ERRORS)


def is_seconds(value: object) -> bool:
    """Whether `value` is a number that can be a length of time."""
    return isinstance(value, int | float) and not isinstance(value, bool) and value >= 0


class Retry(Struct, frozen=True):
    """Says when a failed node is tried again, and after how long.

    A retried function starts from its top. A retried subgraph goes on from the step that failed.

    Attributes:
        attempts: The most attempts in all, counting the first.
        delay: The seconds to wait before the second attempt. The wait then doubles each time, and
            up to a quarter is added at random.
        max_delay: The longest wait, unless the exception's `retry_after` attribute asks for more.
        on: Which exceptions are retried: a class, a tuple of classes, or a function of the
            exception. By default, all but programming errors, such as `TypeError`, `ValueError`
            and `KeyError`, and those of stepstream's own errors that are not `retryable`.

    Raises:
        GraphError: `attempts` is below 1, a delay is not a number of seconds, or `on` is none of
            those three things.

    Example:
        ```python
        graph.add_node(fetch, retry=Retry(attempts=5, delay=1, on=ConnectionError))
        ```
    """

    attempts: int = 3
    delay: float = 0.5
    max_delay: float = 60.0
    on: type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool] = is_transient

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise GraphError(f"Retry's attempts counts the first, so cannot be {self.attempts!r}.")
        if not is_seconds(self.delay) or not is_seconds(self.max_delay):
            raise GraphError("Retry's delay and max_delay must be seconds, 0 or more.")
        classes = self.on if isinstance(self.on, tuple) else (self.on,)
        are_errors = all(isinstance(c, type) and issubclass(c, BaseException) for c in classes)
        if not are_errors and (isinstance(self.on, type) or not callable(self.on)):
            raise GraphError(
                "Retry's on must be an exception class, a tuple of them, or a function."
            )

    def wait_after(self, attempt: int, error: Exception) -> float | None:
        """Decide whether to try again after a failed attempt, and when.

        Args:
            attempt: The number of the attempt that failed, counting from 1.
            error: What that attempt raised.

        Returns:
            The seconds to wait before the next attempt, or `None` to give up.
        """
        import random

        wanted = isinstance(error, self.on) if isinstance(self.on, type | tuple) else self.on(error)
        if attempt >= self.attempts or not wanted:
            return None
        backoff = (
            self.delay * 2.0 ** min(attempt - 1, 64) * (1 + random.SystemRandom().random() / 4)
        )
        asked = getattr(error, "retry_after", None)  # as a server's Retry-After header gives it
        return max(min(backoff, self.max_delay), asked if asked and is_seconds(asked) else 0)
