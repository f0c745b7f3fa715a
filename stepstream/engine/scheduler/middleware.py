"""Node middleware: async functions that stand between a task and its node.

A task is `retry(middleware(around(timeout(node))))`. So a middleware sees each attempt, may answer
in the node's place, and is not counted against the node's timeout.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from stepstream.channels.constraints.declared import Level
from stepstream.channels.constraints.validated import Validated
from stepstream.channels.types.checks import NOTHING
from stepstream.channels.values.comparing import same
from stepstream.channels.values.copies import Copies
from stepstream.control import Command
from stepstream.engine.graph.outcome import command_of
from stepstream.engine.graph.plan import NodeFunction, Outcome
from stepstream.engine.graph.signatures import is_async
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.runtime import Runtime
from stepstream.engine.scheduler.task_handle import TaskHandle
from stepstream.engine.scheduler.wrappers import call_wrapped, checked_result
from stepstream.errors import GraphError, StepstreamError, add_note


class NodeCall:
    """One attempt of a task, as a middleware sees it. The engine makes these."""

    __slots__ = ("_attempt", "_command", "_copies", "_has_proceeded", "_input", "_outcome")

    def __init__(self, _input: Any, _attempt: Attempt, _copies: Copies | None) -> None:
        self._input, self._attempt, self._copies = _input, _attempt, _copies
        self._has_proceeded = False
        self._outcome: Outcome | None = None
        self._command: Command[str] | None = None

    @property
    def node(self) -> str:
        """The node's name, which is unique only within its own graph."""
        return self._attempt.task.node.name

    @property
    def input(self) -> Any:
        """What the node is to be given: its state object, or the argument of its `Send`."""
        return self._input

    @property
    def runtime(self) -> Runtime:
        """The task's `Runtime`: where the task is, its context, `emit`, `once` and `interrupt`."""
        return Runtime(self._attempt)

    @property
    def task(self) -> TaskHandle:
        """The task's handle, which knows the run's user and what the node has read."""
        return TaskHandle(self._attempt)

    async def _run_node(self) -> Command[str]:
        attempt = self._attempt
        if self._has_proceeded:
            raise GraphError(
                f"A middleware of node {self.node!r} called proceed twice, which would repeat what "
                "the node does with rt.once. To try again, raise, and give the node a retry."
            )
        self._has_proceeded = True
        try:
            returned = await call_wrapped(self._input, attempt)
        except Exception:
            attempt.messages().discard_own()  # now, since a middleware may stream in its place
            raise
        attempt.check_not_interrupted()
        self._outcome = checked_result(attempt, returned, self._input, self._copies)
        self._command = command_of(self._outcome)
        return self._command

    def _conclude(self, returned: Any) -> Outcome:
        """The task's outcome, given what the outermost middleware has returned."""
        attempt = self._attempt
        if self._outcome is not None and returned is self._command:
            return self._outcome
        if self._outcome is not None and returned is None:
            raise GraphError(
                f"A middleware of node {self.node!r} returned None, so the node's result would be "
                "lost. Write `return await proceed(call)`, or return {} to drop it."
            )
        if self._has_proceeded and self._outcome is None:  # the node failed, and was stood in for
            attempt.messages().discard_inner()
            attempt.note_read("failure")
        if self._outcome is not None and attempt.frame.plan.schema.rules is not None:
            returned = _with_passed(returned, self._outcome.update)
        # Once the node has had the input, what it did to that is no longer the middleware's fault.
        state, copies = (None, None) if self._has_proceeded else (self._input, self._copies)
        try:
            return checked_result(attempt, returned, state, copies)
        except StepstreamError as error:
            add_note(error, "That result came from the node's middleware.")
            raise


def _with_passed(returned: Any, validated: Mapping[str, Any]) -> Any:
    """A middleware's result, which says that what it has kept of the node's update is validated."""
    if type(returned) is Command:
        return replace(returned, update=_with_passed(returned.update, validated))
    if not isinstance(returned, Mapping):
        return returned
    kept = [name for name, value in validated.items() if same(returned.get(name, NOTHING), value)]
    return Validated(returned, dict.fromkeys(kept, Level.NOTHING))


Proceed = Callable[[NodeCall], Awaitable[Any]]
"""Runs the rest of the middleware and then the node. It may be called once.

The node's result comes as a checked `Command`, whose `update` has only what the node wrote.
"""
Middleware = Callable[[NodeCall, Proceed], Awaitable[Any]]
"""`async def middleware(call, proceed)`. It returns what a node would, usually `proceed(call)`'s.

It must let `BaseException`s through: a question, a pause and a cancellation all unwind as one.
"""


def attempt_of(call: NodeCall) -> Attempt:
    """For the engine's own middleware."""
    return call._attempt


def outcome_of_node(call: NodeCall) -> Outcome:
    """For the engine's own middleware, once `proceed` has returned."""
    assert call._outcome is not None
    return call._outcome


def check_middleware(given: object) -> tuple[Middleware, ...]:
    """The value of a `middleware=` option, which is one function or several, as a tuple."""
    listed = tuple(given) if isinstance(given, Iterable) else (given,)
    for each in listed:
        if not callable(each) or not is_async(each):
            raise GraphError(
                "middleware takes functions like `async def f(call, proceed)`, or instances that "
                f"have such a __call__, not {each!r}."
            )
    return listed


def compose(middleware: Sequence[Middleware]) -> NodeFunction | None:
    """One function that calls a node through `middleware`, the first outermost. None if empty."""
    if not middleware:
        return None
    outermost = _proceeding_to(NodeCall._run_node)
    for each in reversed(middleware):
        outermost = _through(each, outermost)

    async def call_through(state: Any, attempt: Attempt, copies: Copies | None) -> Outcome:
        call = NodeCall(state, attempt, copies)
        return call._conclude(await outermost(call))

    return call_through


def _through(middleware: Middleware, inner: Proceed) -> Proceed:
    return _proceeding_to(lambda call: middleware(call, inner))


def _proceeding_to(step: Proceed) -> Proceed:
    def proceed(call: NodeCall) -> Awaitable[Any]:
        if type(call) is not NodeCall:
            raise GraphError("proceed takes the call that its middleware was given: proceed(call).")
        return step(call)

    return proceed
