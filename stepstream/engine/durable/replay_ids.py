"""What a task remembers from one time that it runs to the next: answers, and `once` results.

Both are found by the task's address, a key, and how often the task has used that key before.
"""

from typing import Any

from stepstream.channels.values.freezing import freeze, too_large
from stepstream.checkpoint.format.codec import Packer, Unstorable
from stepstream.engine.durable.recorder import replay_id
from stepstream.engine.scheduler.attempt import Attempt, current_once
from stepstream.errors import GraphError, UpdateError


def identify(attempt: Attempt, call: str, key: str) -> tuple[str, tuple[str, ...], int]:
    """The id of this use of `key`, what it is counted under, and how many came before it."""
    if attempt.is_over:
        raise attempt.over()
    if not isinstance(key, str):
        raise GraphError(
            f"{attempt.task.node.who} must give rt.{call} a name as its first argument, "
            f"not a {type(key).__name__}."
        )
    counted = (current_once.get(), call, key)
    before = attempt.count(counted)
    return replay_id(attempt.frame.run.recorder, attempt.identity, counted, before), counted, before


def pack_value(packer: Packer, value: Any, what: str) -> Any:
    try:
        return packer.pack(freeze(value))
    except RecursionError as error:
        raise UpdateError(f"{what} {too_large(error)}.") from None
    except Unstorable as error:
        fault = packer.explain(error, value)
        raise UpdateError(f"{what} cannot be stored: {fault}.") from error.__cause__
