"""Remembers the called graphs that failed, or were cancelled, before their node came to a question.

Such a node has caught the error and moved on, perhaps to call the graph again. When it runs from
its top after the answer, the first call must not come back to life: it might act on an approval
that the user has since refused to repeat. So it raises the same error, and the node takes the same
way to its question. A cancellation cannot be replayed, so such a call is passed over.

How a call ended is stored as an `rt.once` result is, under an id made from the call's identity.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import msgpack

from stepstream.checkpoint.format.bodies import Once
from stepstream.engine.durable.exceptions import Raised, pack_error, unpack_error
from stepstream.engine.durable.recorder import Recorder, replay_id
from stepstream.engine.scheduler.frame import Frame

_CANCELLED = "cancelled"
_Identity = tuple[int | str, ...]


class FailedCall:
    """A called graph that has raised `error`, or has been cancelled if that is None."""

    __slots__ = ("_frame", "_is_stored", "_recorder", "error")

    def __init__(self, frame: Frame, error: BaseException | None, is_stored: bool = False) -> None:
        assert frame.run.recorder is not None
        self._frame, self._recorder, self._is_stored = frame, frame.run.recorder, is_stored
        self.error = error

    @classmethod
    def recall(cls, frame: Frame) -> "FailedCall | None":
        """The stored failure of the call that `frame` repeats."""
        assert frame.run.recorder is not None
        ending = _stored_ending(frame.run.recorder, frame.identity)
        if ending == _CANCELLED:  # a retry has started the node's calls afresh
            cls(frame, None)._record(None)
        if not isinstance(ending, bytes):
            return None
        error = unpack_error(msgpack.decode(ending, type=Raised), frame.packer)
        return cls(frame, error, is_stored=True)

    def store(self) -> None:
        """The node has gone on to a question."""
        if self._is_stored:
            return
        if self.error is not None:
            self._record(msgpack.encode(pack_error(self.error, self._frame.packer)))
        elif self._was_answered():
            self._record(_CANCELLED)

    def reconsider(self, nodes_error: BaseException) -> None:
        """The node has failed, maybe because of this call, so let the call go on next time.

        A call that holds an answer stays failed, unless the node plainly failed of it.
        """
        is_cause = self.error in (nodes_error, nodes_error.__cause__, nodes_error.__context__)
        if self._is_stored and self.error is not None and (is_cause or not self._was_answered()):
            self._record(None)

    def _record(self, ending: bytes | str | None) -> None:
        assert self._frame.owner is not None
        address = () if ending is None else self._frame.address
        once = Once(replay_id(self._recorder, self._frame.identity), ending, address)
        self._recorder.remember(self._frame.owner.frame, once)
        self._is_stored = ending is not None

    def _was_answered(self) -> bool:
        address = self._frame.address
        questions = self._recorder.replay.closed.values()
        return any(question.address[: len(address)] == address for question in questions)


def cancelled_calls(recorder: Recorder, task: _Identity, earlier: Mapping[int, Any]) -> list[int]:
    """The numbers of those of a task's `earlier` calls that are to be passed over."""
    if not recorder.replay.done:
        return []
    keys = {number: (call.stamp and call.stamp.key) or number for number, call in earlier.items()}
    return [n for n, key in keys.items() if _stored_ending(recorder, (*task, key)) == _CANCELLED]


def _stored_ending(recorder: Recorder, call: _Identity) -> object:
    once = recorder.replay.done.get(replay_id(recorder, call)) if recorder.replay.done else None
    return once and once.value
