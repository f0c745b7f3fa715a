"""Reads the signatures of nodes and routers: how to call them, and where they say they may go."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, get_args, get_origin

from msgspec import Struct

from stepstream.channels.types.hints import LocalNames, members, resolve, signature_of, unwrap
from stepstream.control import Command, Send
from stepstream.errors import GraphError

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Signature(Struct, frozen=True):
    """What the engine needs to know of a user's function.

    Attributes:
        takes_runtime: Whether it is to be passed the `Runtime` as its last argument.
        input: The annotation of its first parameter.
        returns: The annotation of its result.
    """

    takes_runtime: bool = False
    input: Any = Any
    returns: Any = Any


def is_async(function: Callable[..., Any]) -> bool:
    """Whether calling `function` gives a coroutine. It may be a `partial` or a callable object."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def read_signature(function: Any, who: str, scope: LocalNames, given: str = "state") -> Signature:
    """Check that a user's function can be called as the engine will call it.

    Args:
        function: The function.
        who: How an error message names it, such as "Node 'draft'".
        scope: The local names with which to resolve annotations that are written as text.
        given: The arguments that it always gets, with commas between them. It also gets the
            `Runtime` if its next parameter is annotated so, or has no default.

    Raises:
        GraphError: It is not callable, is a generator, or cannot take those arguments.
    """
    if not callable(function):
        raise GraphError(f"{who} must be a function, not {type(function).__name__}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise GraphError(f"{who} is a generator. Return a result, and stream with `await rt.emit`.")
    try:
        signature = signature_of(function, follow_wrapped=False)
        kinds = {parameter.kind for parameter in signature.parameters.values()}
        if inspect.Parameter.VAR_POSITIONAL in kinds:  # a decorator that passes everything on
            signature = signature_of(function)
    except (ValueError, TypeError):  # some built-in functions have none
        return Signature()
    count = given.count(",") + 1
    positional = [p for p in signature.parameters.values() if p.kind in _POSITIONAL]
    takes_runtime = len(positional) > count and (
        positional[count].default is inspect.Parameter.empty
        or _names_runtime(positional[count].annotation)
    )
    for parameter in list(signature.parameters.values())[count:]:
        is_runtime = takes_runtime and parameter is positional[count]
        _check_parameter(parameter, is_runtime, who, given)
    try:
        is_exact_fit = len(signature.parameters) == len(positional) == count + takes_runtime
        if not is_exact_fit:  # binding is slow, so the usual case skips it
            signature.bind(*range(count + takes_runtime))
    except TypeError:
        raise GraphError(f"{who} must take ({given}) or ({given}, rt), not {signature}.") from None

    def hint(annotation: Any) -> Any:
        return Any if annotation is signature.empty else resolve(annotation, function, scope)

    first = hint(positional[0].annotation) if positional else Any
    return Signature(takes_runtime, first, hint(signature.return_annotation))


def _check_parameter(parameter: inspect.Parameter, is_runtime: bool, who: str, given: str) -> None:
    """Refuse a parameter that waits for something which it would never be passed.

    `is_runtime` says whether the engine would pass it the `Runtime`.
    """
    is_required = parameter.default is parameter.empty
    if not is_required and parameter.default is not None:  # it has a value, as from a `partial`
        return
    names_runtime = _names_runtime(parameter.annotation)
    is_config = "RunnableConfig" in str(parameter.annotation) or (
        parameter.name == "config"
        and parameter.kind is not parameter.VAR_KEYWORD
        and is_required
        and not names_runtime
    )
    if is_config:
        raise GraphError(
            f"{who} takes `{parameter.name}`, but no RunnableConfig or other config is passed. "
            f"Write ({given}, rt: Runtime), and start the run with context=. Then read rt.context "
            "for what config['configurable'] held, and rt.thread for the thread's id."
        )
    if names_runtime and not is_runtime:
        raise GraphError(
            f"{who} would never be passed `{parameter.name}`, since the Runtime goes by position. "
            f"Write ({given}, {parameter.name}: Runtime), with any other parameters after that."
        )


def _names_runtime(annotation: Any) -> bool:
    """Whether an annotation mentions `Runtime`.

    This goes by the name, since the annotation may be text whose import only a type checker sees.
    """
    text = annotation if isinstance(annotation, str) else repr(annotation)
    return "Runtime" in "".join(c if c.isalnum() else " " for c in text).split()


def literal_choices(hint: Any) -> tuple[Any, ...] | None:
    """The values that `hint` allows, if it is made only of `Literal`s and of lists of them.

    For any other hint, this gives None.
    """
    choices: list[Any] = []
    for member in members(unwrap(hint)[0]):
        member, _ = unwrap(member)
        if get_origin(member) is Literal:
            choices += get_args(member)
        elif member is not Send and len(get_args(member)) == 1:  # a list, or a Command
            inner = literal_choices(get_args(member)[0])
            if inner is None:
                return None
            choices += inner
        else:
            return None
    return tuple(choices)


def command_targets(hint: Any) -> tuple[str, ...] | None:
    """The targets that a return type such as `Command[Literal["a", "b"]] | None` declares.

    If the type declares none, this gives None.
    """
    if hint is Any:
        return None
    commands = [m for m in members(unwrap(hint)[0]) if (get_origin(m) or m) is Command]
    declared = [literal_choices(command) for command in commands]
    if not declared or None in declared:
        return None
    return tuple(name for names in declared for name in names or ())
