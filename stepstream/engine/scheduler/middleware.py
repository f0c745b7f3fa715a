"""Node middleware: async functions that stand between a task and its node.

A task is `retry(middleware(around(timeout(node))))`. So a middleware sees each attempt, may answer
in the node's place, and is not counted against the node's timeout.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any

from stepstream.engine.graph.plan import NodeFunction
from stepstream.engine.graph.signatures import is_async
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.runtime import Runtime
from stepstream.engine.scheduler.wrappers import call_wrapped
from stepstream.errors import GraphError


class NodeCall:
    """One attempt of a task, as a middleware sees it.

    Attributes:
        input: What the node is about to be given: its own state object, or the argument of its
            `Send`. It is to be read, not changed.
    """

    __slots__ = ("_attempt", "input")

    def __init__(self, input: Any, attempt: Attempt) -> None:
        self.input = input
        self._attempt = attempt

    @property
    def node(self) -> str:
        """The node's name."""
        return self._attempt.task.node.name

    @property
    def runtime(self) -> Runtime:
        """The task's `Runtime`: where the task is, its context, `emit`, `once` and `interrupt`."""
        return Runtime(self._attempt)


Proceed = Callable[[NodeCall], Awaitable[Any]]
"""Runs the rest of the middleware and then the node, and gives what the node returned.

For a node that is a graph, that is an object with its finished `update`, to be returned as it is.
"""
Middleware = Callable[[NodeCall, Proceed], Awaitable[Any]]
"""`async def middleware(call, proceed)`. It returns what a node would, usually `proceed(call)`'s.

It must let `BaseException`s through: a question, a pause and a cancellation all unwind as one.
"""


def attempt_of(call: NodeCall) -> Attempt:
    """For the engine's own middleware."""
    return call._attempt


def check_middleware(given: object) -> tuple[Middleware, ...]:
    """The value of a `middleware=` option, which is one function or several, as a tuple."""
    listed = tuple(given) if isinstance(given, Iterable) else (given,)
    for each in listed:
        if not callable(each) or not is_async(each):
            raise GraphError(
                f"middleware takes functions like `async def f(call, proceed)`, not {each!r}."
            )
    return listed


def compose(middleware: Sequence[Middleware]) -> NodeFunction | None:
    """One function that calls a node through `middleware`, the first outermost. None if empty."""
    if not middleware:
        return None
    proceed: Proceed = _call_node
    for each in reversed(middleware):
        proceed = partial(_through, each, proceed)

    async def call(state: Any, attempt: Attempt) -> Any:
        return await proceed(NodeCall(state, attempt))

    return call


def _through(middleware: Middleware, proceed: Proceed, call: NodeCall) -> Awaitable[Any]:
    return middleware(call, proceed)


def _call_node(call: NodeCall) -> Awaitable[Any]:
    return call_wrapped(call.input, call._attempt)
