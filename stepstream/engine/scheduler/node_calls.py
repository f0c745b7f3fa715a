"""Gives every kind of node one way to be called: with its input and its attempt."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from stepstream.channels.types.hints import LocalNames, reachable_classes
from stepstream.concurrency.ctrl_c import interruptibly, protected
from stepstream.concurrency.workers import CallTiming, to_thread
from stepstream.engine.graph.plan import Node, NodeFunction, Plan
from stepstream.engine.graph.reads import StateReader
from stepstream.engine.graph.signatures import command_targets, is_async, read_signature
from stepstream.engine.scheduler.affinity import runs_alone
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.runtime import Runtime
from stepstream.engine.scheduler.subgraph import run_as_node


def node_from(name: str, body: Any, on_failure: Any, scope: LocalNames) -> tuple[Node, list[Any]]:
    """A node with no edges yet, and the annotations of its input."""
    who = f"Node {name!r}"
    hints = []
    if isinstance(body, Plan):
        node = Node(name, who, partial(run_as_node, body), body, subgraph=body)
    else:
        signature = read_signature(body, who, scope)
        in_thread = not is_async(body)
        call = _as_call(body, signature.takes_runtime, in_thread)
        node = Node(name, who, call, body, StateReader(body), in_thread=in_thread)
        targets = command_targets(signature.returns)
        if targets is not None:
            node.goes_to = frozenset(targets)
        if signature.input is not Any:
            hints = reachable_classes([signature.input], scope)
    if on_failure is not None:
        signature = read_signature(on_failure, f"The on_failure of {name!r}", scope, "state, error")
        node.on_failure = partial(_recover, on_failure, signature.takes_runtime)
    return node, hints


def _as_call(function: Callable[..., Any], takes_runtime: bool, in_thread: bool) -> NodeFunction:
    if in_thread:
        timing = CallTiming()
        if takes_runtime:
            return lambda state, attempt: _in_thread(
                attempt, timing, function, state, Runtime(attempt)
            )
        return lambda state, attempt: _in_thread(attempt, timing, function, state)
    if takes_runtime:
        return lambda state, attempt: function(state, Runtime(attempt))
    return lambda state, _: function(state)


@protected
async def _in_thread(
    attempt: Attempt, timing: CallTiming | None, function: Callable[..., Any], *args: Any
) -> Any:
    run, thread = attempt.frame.run, attempt.frame.calling_thread
    if attempt.may_run_again:
        function = partial(attempt.run_as_host, function)
    try:
        if thread is not None and runs_alone(attempt, thread):
            returned = await thread.call_node(timing, function, *args)
        else:
            returned = await to_thread(run.loop, function, *args, timing=timing)
    except GeneratorExit:
        thread = None  # the coroutine is being closed, and can await nothing more
        raise
    finally:
        if thread is not None and (attempt.ends is not None or run.inbox is not None):
            await thread.move_to_loop()  # the node has used the loop, and may have left work there
        if run.inbox:
            run.empty_inbox()
    if type(returned) is dict or not inspect.isawaitable(returned):
        return returned
    if thread is not None:
        await thread.move_to_loop()
    return await interruptibly(returned)  # a lambda around an async function gives a coroutine


async def _recover(
    function: Callable[..., Any],
    takes_runtime: bool,
    state: Any,
    attempt: Attempt,
    error: Exception,
) -> Any:
    args = (state, error, Runtime(attempt)) if takes_runtime else (state, error)
    try:
        return await (
            function(*args) if is_async(function) else _in_thread(attempt, None, function, *args)
        )
    except Exception as second:
        if second is not error and second.__context__ is None:
            second.__context__ = error
        raise
