"""Sends what a node emits to the run's reader, from the run's event loop or from a thread."""

from functools import partial
from time import monotonic
from typing import Any, Literal

from stepstream.channels.values.frozen import ATOMS
from stepstream.channels.values.thawing import thaw
from stepstream.concurrency.ctrl_c import protected
from stepstream.concurrency.workers import Wakeup
from stepstream.engine.scheduler.attempt import RUNNING, Attempt, AttemptState
from stepstream.engine.scheduler.blocking import block_in, refuse_on_loop
from stepstream.errors import GraphError, did_you_mean
from stepstream.modes.buffer import PartBuffer, PartSink
from stepstream.modes.parts import CustomPart, MessageChunk, MessagesPart

EmitMode = Literal["custom", "messages"]

_ABANDONED = AttemptState.ABANDONED  # a global is several times quicker to read than a member


@protected
async def emit(attempt: Attempt, data: Any, mode: EmitMode | None = None) -> None:
    """On the run's loop, send `data` in the attempt's name, once there is room for it."""
    frame = attempt.frame
    if monotonic() > frame.run.due:
        await attempt.share_loop()
    if mode is None and attempt.state is RUNNING:
        mode = "messages" if type(data) is MessageChunk else "custom"
    else:
        mode = _checked_mode(attempt, data, mode)
    sink = frame.sink
    if mode not in frame.modes or sink is None:
        return
    if len(sink.parts) >= sink.capacity:
        await frame.room(attempt.deadlines)
        if attempt.is_over:
            sink.admit()
            raise attempt.over()
    if mode == "messages":
        attempt.messages().send(attempt.part(MessagesPart, data))
        return
    if type(data) not in ATOMS:
        data = _snapshot(data)
    node = attempt.task.node.name  # this is `attempt.part`, less a call for each part
    sink.put(CustomPart(data, frame.namespace, node, attempt.id, attempt.number, attempt.step))


def emit_from_thread(attempt: Attempt, data: Any, mode: EmitMode | None = None) -> None:
    """`emit`, for code in another thread than the run's. It blocks until there is room."""
    frame = attempt.frame
    run, sink, thread = frame.run, frame.sink, frame.calling_thread
    if mode is None and attempt.state is RUNNING:
        mode = "messages" if type(data) is MessageChunk else "custom"
    else:
        mode = _checked_mode(attempt, data, mode)
    # A reader in this same thread is given the part directly, once other threads' have arrived.
    if thread is not None and mode in frame.modes and not run.inbox:
        if mode == "custom":
            shown, node = data if type(data) in ATOMS else _snapshot(data), attempt.task.node.name
            part = CustomPart(
                shown, frame.namespace, node, attempt.id, attempt.number, attempt.step
            )
            is_read = thread.hand_on(sink, part)
        elif is_read := thread.is_above_reader(sink):
            attempt.put_chunk(data)
            thread.hand_on(sink, None)
        if is_read:
            if attempt.state is _ABANDONED:  # the reader has left meanwhile
                raise attempt.over()
            return
    refuse_on_loop(attempt, "rt.emit")
    if mode in frame.modes and sink is not None:
        _send_to_loop(attempt, sink, data, mode)


def _send_to_loop(attempt: Attempt, sink: PartSink, data: Any, mode: EmitMode) -> None:
    run, thread = attempt.frame.run, attempt.frame.calling_thread
    # Room that nobody else can take needs no round trip to the loop, which would cost far more
    # than the part. The inbox is counted first, since parts only move from it to the sink.
    is_alone = (thread is None or not thread.is_above_reader()) and attempt.emits_alone()
    if is_alone and (
        len(run.inbox or ()) + len(sink.parts) < sink.capacity or _wait_alone(attempt)
    ):
        run.post(partial(_put, attempt, data if type(data) in ATOMS else _snapshot(data), mode))
    else:
        block_in(attempt, partial(emit, attempt, data, mode), "rt.emit")


def _checked_mode(attempt: Attempt, data: Any, mode: EmitMode | None) -> EmitMode:
    if attempt.is_over:
        raise attempt.over()
    if mode is None:
        return "messages" if type(data) is MessageChunk else "custom"
    who = attempt.task.node.who
    if mode == "messages" and type(data) is not MessageChunk:
        raise GraphError(f"{who} must emit a MessageChunk to the messages mode.")
    if mode not in ("custom", "messages"):
        choices = did_you_mean(mode, ("custom", "messages"))
        raise GraphError(f"{who} cannot emit to the mode {mode!r}. {choices}")
    return mode


def _snapshot(data: Any) -> Any:
    """A copy of `data`, which the node may go on to change."""
    try:
        return thaw(data)
    except RecursionError:
        return data  # it refers to itself


def _wait_alone(attempt: Attempt) -> bool:
    """As the run's only emitter, wait in this thread for room. False if that takes a task."""
    frame, wakeup = attempt.frame, Wakeup()
    if not isinstance(frame.sink, PartBuffer) or attempt.deadlines:
        return False
    frame.run.post(partial(frame.sink.wake_when_room, wakeup))
    while not wakeup.wait() and not attempt.is_over:
        pass
    if attempt.is_over:
        raise attempt.over()
    return attempt.emits_alone() and not frame.run.is_stopping


def _put(attempt: Attempt, data: Any, mode: EmitMode) -> None:
    if attempt.state is _ABANDONED:
        return
    if mode == "messages":
        attempt.put_chunk(data)
    else:
        attempt.frame.put(attempt.part(CustomPart, data))
