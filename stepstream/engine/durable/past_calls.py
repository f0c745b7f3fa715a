"""Remembers which graph and input each of a task's calls had, after their progress is dropped.

A retry starts a node's called graphs afresh, but their `rt.once` results and answers stay, under
each call's number. So a call must get the number that it had before, or it would be handed those of
another call. This concerns the calls that a node makes in order: the others go by a key.

All such calls are remembered while the run is in its step. One in which `rt.once` has stored a
result is also remembered in the log, as such a result is, under an id made from its task's.
"""

from collections.abc import Iterator
from itertools import count

from msgspec import msgpack

from stepstream.checkpoint.format.bodies import Once, Stamp
from stepstream.engine.durable.recorder import replay_id
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.call_log import PastCalls


def past_calls_of(attempt: Attempt) -> PastCalls:
    calls = attempt.calls()
    if calls.past is None:
        kept = attempt.frame.run.once_results if _may_be_retried(attempt) else {}
        key = _entry_id(attempt, None)
        calls.past = kept[key] = kept.get(key) or _load(attempt)
    return calls.past


def note_effect(attempt: Attempt) -> None:
    """`rt.once` is storing a result for `attempt`, and so for each call that it runs inside."""
    recorder = attempt.frame.run.recorder
    for inner, caller in _levels_above(attempt):
        stamp, (_, number) = inner.frame.stamp, inner.frame.path[-1]
        if stamp is None or stamp.key:
            continue
        past = past_calls_of(caller)
        if number in past.with_effects:
            continue
        if recorder is not None:
            entry = Once(_entry_id(caller, len(past.with_effects)), msgpack.encode((number, stamp)))
            recorder.remember(caller.frame, entry)
        past.with_effects.add(number)


def _load(attempt: Attempt) -> PastCalls:
    past, recorder = PastCalls(), attempt.frame.run.recorder
    if recorder is None or not recorder.replay.done:
        return past
    for position in count():
        entry = recorder.replay.done.get(_entry_id(attempt, position))
        if entry is None:
            break
        number, stamp = msgpack.decode(entry.value, type=tuple[int, Stamp])
        past.stamps[number] = stamp
        past.with_effects.add(number)
    return past


def _entry_id(attempt: Attempt, position: int | None) -> str:
    return replay_id(attempt.frame.run.recorder, attempt.identity, "past calls", position)


def _may_be_retried(attempt: Attempt) -> bool:
    attempts = [attempt, *(caller for _, caller in _levels_above(attempt))]
    return any(each.task.node.retry is not None for each in attempts)


def _levels_above(attempt: Attempt) -> Iterator[tuple[Attempt, Attempt]]:
    """Each attempt from `attempt` upwards, with the one that its graph runs inside."""
    while isinstance(owner := attempt.frame.owner, Attempt):
        yield attempt, owner
        attempt = owner
