"""Describes a node's call of a graph as a `Stamp`, and looks for the earlier call that it repeats.

Only a task that may run again needs this, so it is imported on first use.
"""

from functools import partial
from hashlib import blake2b
from typing import Any

from msgspec import json

from stepstream.checkpoint.format.bodies import Stamp
from stepstream.checkpoint.format.codec import Unstorable
from stepstream.checkpoint.format.fingerprint import fingerprint
from stepstream.engine.durable.call_matching import CallMatcher, Indistinct
from stepstream.engine.durable.failed_calls import cancelled_calls
from stepstream.engine.durable.restore import packer_of
from stepstream.engine.graph.identity import family_of, identity_of
from stepstream.engine.graph.plan import Plan
from stepstream.engine.scheduler.attempt import Attempt, current_once
from stepstream.errors import ResumeError
from stepstream.modes.json import to_json


def find_earlier_call(
    attempt: Attempt, plan: Plan, given: Any, inputs: dict[str, Any], context: Any
) -> tuple[int | None, Stamp | None]:
    """The number of the call that this one repeats, if any, and the stamp that it goes by.

    `given` is the input as the node passed it, and `inputs` the frozen fields that it has set.
    """
    recorder, is_in_order = attempt.frame.run.recorder, attempt.is_called_by_host()
    if recorder is None and is_in_order:
        return None, None  # with no store, only a retry comes back, and its order is the same
    updates = recorder.replay.updates if recorder else 0
    calls = attempt.calls()
    if calls.matcher is None:
        earlier = attempt.frame.progress.children.get(attempt.index, {})
        answered = partial(_answered_calls, attempt)
        if recorder is not None:
            calls.taken.update(cancelled_calls(recorder, attempt.identity, earlier))
        calls.matcher = CallMatcher(earlier, calls.taken, updates, answered)
    matcher = calls.matcher
    kind = _hash(json.encode([current_once.get(), plan.schema.cls.__name__]), size=4)
    stamp = Stamp(
        kind,
        input=_input_hash(attempt, plan, inputs),
        graph=identity_of(plan),
        nodes=tuple(sorted(plan.nodes)),
        caller=family_of(identity_of(attempt.frame.plan)),
        updates=updates,
    )
    old_input = _hash(to_json(given), size=8) if matcher.has_format_1_calls else ""
    try:
        return matcher.match(stamp, is_in_order, plan, context, old_input)
    except Indistinct as reason:
        refusal = ResumeError(
            f"{attempt.task.node.who} cannot be given back the graphs that it had called, because "
            f"{reason}. To run it afresh, use update_state(goto=)."
        )
        raise attempt.suspend(refusal) from None


def _input_hash(attempt: Attempt, plan: Plan, inputs: dict[str, Any]) -> str:
    packer = packer_of(plan, attempt.frame.packer)
    try:
        return fingerprint(packer.pack(inputs), packer)
    except Unstorable:  # a store will refuse it, and without one it stays in this process
        return _hash(ascii(inputs).encode(), size=8)


def _hash(data: bytes, size: int) -> str:
    return blake2b(data, digest_size=size).hexdigest()


def _answered_calls(attempt: Attempt) -> set[int]:
    """The numbers of the task's calls in which a question has been answered."""
    recorder, address = attempt.frame.run.recorder, attempt.address
    if recorder is None:
        return set()
    depth = len(address)
    askers = (question.address for question in recorder.replay.closed.values())
    return {asker[depth] for asker in askers if asker[:depth] == address and asker[depth:]}
