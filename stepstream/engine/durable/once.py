"""`rt.once`: calls whose results are stored, so that they are not made again."""

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

from stepstream.channels.types.hints import innermost, reachable_classes, return_hint
from stepstream.channels.values.freezing import freeze, too_large
from stepstream.channels.values.thawing import thaw
from stepstream.checkpoint.format.bodies import Once
from stepstream.checkpoint.format.codec import Packer, Unpacker, Unstorable
from stepstream.concurrency.ctrl_c import interruptibly, protected
from stepstream.concurrency.workers import to_thread
from stepstream.engine.durable.past_calls import note_effect
from stepstream.engine.durable.replay_ids import identify, pack_value
from stepstream.engine.graph.signatures import is_async
from stepstream.engine.scheduler.attempt import Attempt, current_once
from stepstream.engine.scheduler.blocking import block_in, refuse_on_loop
from stepstream.errors import GraphError, ResumeError, UpdateError

_MOST_UNCLAIMED = 1024
_unstored: dict[tuple[object, str], Future[Any]] = {}
"""Plain functions that are running, or have returned to a task that was cancelled. A thread cannot
be stopped, so when the task runs again in this process, it takes the call up and makes no other."""


@protected
async def once(
    attempt: Attempt, key: str, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """`rt.once`, on the run's event loop."""
    with OnceCall(attempt, key, fn) as once_call:
        if not once_call.is_done:
            call = partial(fn, *args, **kwargs)
            with attempt.while_it_lasts(f"rt.once({key!r})"):
                if is_async(fn):
                    result = call()
                else:
                    result = await to_thread(attempt.frame.run.loop, once_call.call_in_thread, call)
                if inspect.isawaitable(result):
                    result = await interruptibly(result)
                await once_call.store(result)
    return once_call.result()


def once_from_thread(
    attempt: Attempt, key: str, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """`rt.sync.once`. A plain `fn` runs in this thread, whose connections and locks it may use."""
    if is_async(fn):
        return block_in(attempt, partial(once, attempt, key, fn, args, kwargs), "rt.once")
    refuse_on_loop(attempt, "rt.once")
    with OnceCall(attempt, key, fn) as once_call:
        if not once_call.is_done:
            result = once_call.call_in_thread(partial(fn, *args, **kwargs))
            block_in(attempt, partial(once_call.store, result), "rt.once")
    return once_call.result()


class OnceCall:
    """One call of `rt.once`, as a context: if it raises, the next call takes its place."""

    def __init__(self, attempt: Attempt, key: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise GraphError(
                f"{attempt.task.node.who} must give rt.once a function and its arguments, as in "
                f"rt.once({key!r}, pay, 5), and not what the function returns."
            )
        self._attempt, self._function = attempt, innermost(function)
        self._id, self._counted, self._before = identify(attempt, "once", key)
        self._what = f"The result of once({key!r}) in node {attempt.task.node.name!r}"
        self._run = run = attempt.frame.run
        self._flight = (run.recorder.thread if run.recorder else run, self._id)
        self._done: dict[str, Any] = run.once_results
        stored = run.recorder and run.recorder.replay.done.get(self._id)
        if stored and self._id not in self._done:
            try:
                self._done[self._id] = Unpacker(self._packer()).unpack(stored.value)
            except Unstorable as error:
                refusal = ResumeError(f"{self._what} no longer fits: {error}.")
                raise attempt.suspend(refusal) from None
        self.is_done = self._id in self._done
        if self.is_done:
            attempt.note_read("once")
        else:
            attempt.check_not_interrupted()

    def _packer(self) -> Packer:
        function = self._function
        hint = function if isinstance(function, type) else return_hint(function)
        packer: Packer = self._attempt.frame.packer
        return packer.extended(reachable_classes([hint]))

    def __enter__(self) -> Self:
        self._outer = current_once.get()
        current_once.set(self._id)
        self._work = self._attempt.loose_ends().work.doing("once")
        self._work.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        current_once.set(self._outer)
        count = self._attempt.count
        if self._id not in self._done and count(self._counted, 0) == self._before + 1:
            count(self._counted, -1)
        self._work.__exit__(None, None, None)

    def call_in_thread(self, call: Callable[[], Any]) -> Any:
        """Make a blocking call, unless an abandoned attempt has made it already."""
        mine: Future[Any] = Future()
        earlier = _unstored.setdefault(self._flight, mine)
        if earlier is not mine:
            return earlier.result()
        if len(_unstored) > _MOST_UNCLAIMED:
            _unstored.pop(next(iter(_unstored.copy())), None)
        try:
            result = call()
        except BaseException as error:
            _unstored.pop(self._flight, None)
            mine.set_exception(error)
            raise
        if inspect.isawaitable(result):  # the work has yet to be done, and can be cancelled
            _unstored.pop(self._flight, None)
        mine.set_result(result)
        return result

    async def store(self, result: Any) -> None:
        if self._attempt.is_over:  # a plain function's result stays for the task's next attempt
            raise self._attempt.over()
        _unstored.pop(self._flight, None)
        try:
            frozen = freeze(result)
        except RecursionError as error:
            raise UpdateError(f"{self._what} {too_large(error)}.") from None
        recorder = self._run.recorder
        packed = recorder and pack_value(self._packer(), frozen, self._what)
        note_effect(self._attempt)
        if recorder is not None:
            frame = self._attempt.frame
            recorder.remember(frame, Once(self._id, packed, frame.address))
        self._done[self._id] = frozen
        if recorder is not None:
            await recorder.commit()

    def result(self) -> Any:
        return thaw(self._done[self._id])
