"""Describes a node's call of a graph as a `Stamp`, and looks for the earlier call that it repeats.

Only a task that may run again needs this, so it is imported on first use.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from hashlib import blake2b
from typing import Any

from msgspec import json
from msgspec.structs import replace

from stepstream.channels.schema import Values
from stepstream.checkpoint.format.bodies import Once, Question, Stamp
from stepstream.checkpoint.format.codec import Unstorable
from stepstream.checkpoint.format.fingerprint import fingerprint
from stepstream.engine.durable.call_matching import CallMatcher, Indistinct, Remembered
from stepstream.engine.durable.failed_calls import cancelled_calls
from stepstream.engine.durable.format_1_json import format_1_json
from stepstream.engine.durable.past_calls import past_calls_of
from stepstream.engine.durable.restore import packer_of
from stepstream.engine.graph.identity import family_of, identity_of, own_settings_of
from stepstream.engine.graph.plan import BUILT_BY_A_NODE, Plan
from stepstream.engine.scheduler.attempt import Attempt, current_once
from stepstream.errors import ResumeError

_CLOCK_SLACK = 5.0
"""A time that is this many seconds from now, or fewer, was read from the clock for the call."""


def place_call(
    attempt: Attempt, plan: Plan, given: Any, values: Values, names: Iterable[str], context: Any
) -> tuple[int, Stamp]:
    """The number and the stamp that a call goes by: those of the call that it repeats, if any.

    `given` is the input as the node passed it, and has set the fields `names` among `values`.
    """
    inputs = {name: values[name] for name in names}
    recorder, is_in_order = attempt.frame.run.recorder, attempt.is_called_by_host()
    matcher = _matcher_of(attempt)
    stamp = Stamp(
        kind_of(plan.schema.cls.__name__, current_once.get()),
        input=_input_hash(attempt, plan, inputs),
        graph=identity_of(plan),
        nodes=tuple(sorted(plan.nodes)),
        caller=family_of(identity_of(attempt.frame.plan)),
        updates=recorder.replay.updates if recorder else 0,
        timeless_input=_timeless_hash(attempt, plan, inputs) if is_in_order else "",
    )
    if not is_in_order and plan.cache.get(BUILT_BY_A_NODE):
        stamp.own_settings = own_settings_of(plan, attempt.task.node.body, context)
    old_input = _hash(format_1_json(given), size=8) if matcher.has_format_1_calls else ""
    sought = stamp
    if recorder is not None and (plan.migrations or matcher.has_outdated_calls):
        steady = [name for name, value in inputs.items() if not (is_in_order and _is_now(value))]
        sought = _before_migrations(attempt, plan, stamp, values, steady)
        old_input = old_input and (old_input if sought.input == stamp.input else sought.input)
    try:
        match = matcher.match(sought, is_in_order, plan, context, old_input)
    except Indistinct as reason:
        raise _refusal(attempt, reason) from None
    if sought is not stamp:  # from here on, as in a retry, the call goes by what it is today
        match.stamp = replace(match.stamp, kind=stamp.kind, input=stamp.input, nodes=stamp.nodes)
    in_progress = attempt.frame.progress.children.get(attempt.index, {})
    number = attempt.calls().take(match.number, in_progress)
    if match.starts_over:
        in_progress.pop(number, None)
    if not match.stamp.key:
        past_calls_of(attempt).stamps[number] = match.stamp
    return number, match.stamp


def _before_migrations(
    attempt: Attempt, plan: Plan, stamp: Stamp, values: Values, given: list[str]
) -> Stamp:
    """The stamp that a call would have had before the migrations that came since it was made."""
    recorder, matcher = attempt.frame.run.recorder, _matcher_of(attempt)
    earlier = attempt.frame.progress.children.get(attempt.index)
    if recorder is None or not earlier:
        return stamp
    from stepstream.engine.durable.migrations.calls import OutdatedCalls, former_names

    packer, key = packer_of(plan, attempt.frame.packer), (stamp.kind, stamp.graph)
    try:
        if key not in matcher.outdated:
            kinds = {kind_of(name, current_once.get()) for name in former_names(plan)[0]}
            calls = OutdatedCalls(recorder.thread, packer, plan, stamp, kinds, earlier)
            matcher.outdated[key] = calls
        was: Stamp = matcher.outdated[key].as_it_was(stamp, values, given, attempt.calls().taken)
    except ResumeError as error:  # not the node's failure, so no retry or fallback may hide it
        raise attempt.suspend(error) from None
    except Unstorable:  # the store will refuse it, with the field's name
        return stamp
    return was


def _matcher_of(attempt: Attempt) -> CallMatcher:
    calls, recorder = attempt.calls(), attempt.frame.run.recorder
    if calls.matcher is None:
        in_progress = attempt.frame.progress.children.get(attempt.index, {})
        if recorder is not None:
            calls.taken.update(cancelled_calls(recorder, attempt.identity, in_progress))
        calls.matcher = CallMatcher(
            in_progress,
            past_calls_of(attempt).stamps,
            calls.taken,
            recorder.replay.updates if recorder else 0,
            partial(_remembered, attempt),
        )
    return calls.matcher


def _refusal(attempt: Attempt, reason: Indistinct) -> BaseException:
    problem = f"{attempt.task.node.who} cannot be given back the graphs that it had called"
    if attempt.frame.run.recorder is None:
        return ResumeError(f"{problem}, because {reason}.")
    advice = "To run it afresh, use update_state(goto=)."
    return attempt.suspend(ResumeError(f"{problem}, because {reason}. {advice}"))


def kind_of(state_class: str, once: str = "") -> str:
    """The `Stamp.kind` of a call, made inside the `rt.once` with that id or in none."""
    return _hash(json.encode([once, state_class]), size=4)


def _input_hash(attempt: Attempt, plan: Plan, inputs: dict[str, Any]) -> str:
    packer = packer_of(plan, attempt.frame.packer)
    try:
        return fingerprint(packer.pack(inputs), packer)
    except Unstorable:  # a store will refuse it, and without one it stays in this process
        return _hash(ascii(inputs).encode(), size=8)


def _timeless_hash(attempt: Attempt, plan: Plan, inputs: dict[str, Any]) -> str:
    """The hash of the fields that do not hold the present time, or "" if none does."""
    others = {name: value for name, value in inputs.items() if not _is_now(value)}
    return _input_hash(attempt, plan, others) if len(others) < len(inputs) else ""


def _is_now(value: Any) -> bool:
    """Whether `value` is the present time: a `datetime`, its ISO text, or seconds since 1970."""
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            value = datetime.fromisoformat(value)
        if isinstance(value, datetime):
            value = value.timestamp()
        return isinstance(value, int | float) and abs(value - time.time()) <= _CLOCK_SLACK
    return False


def _hash(data: bytes, size: int) -> str:
    return blake2b(data, digest_size=size).hexdigest()


def _remembered(attempt: Attempt) -> Remembered:
    recorder, task = attempt.frame.run.recorder, attempt.address
    with_effects = past_calls_of(attempt).with_effects
    if recorder is None:
        return Remembered(with_effects=with_effects)
    replay, depth = recorder.replay, len(task)

    def calls_of(entries: Iterable[Question | Once]) -> set[int]:
        """The numbers of the task's calls that made `entries`. 0 stands for the node itself."""
        addresses = (entry.address for entry in entries if entry.address[:depth] == task)
        return {address[depth] if address[depth:] else 0 for address in addresses}

    answered = calls_of(replay.closed.values())
    has_asked = bool(answered or calls_of(replay.open.values()))
    return Remembered(has_asked, answered, with_effects | calls_of(replay.done.values()))
