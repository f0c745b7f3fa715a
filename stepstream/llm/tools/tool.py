"""`Tool`: a function that a model may call, and the description that the model sees."""

import inspect
import re
import sys
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Any

from msgspec import Struct, structs

from stepstream.concurrency import current_loop, to_thread
from stepstream.engine import is_async
from stepstream.errors import GraphError, StepstreamError
from stepstream.extend import LocalNames, adapted

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every provider accepts


class ToolError(StepstreamError):
    """A failure that the model is to read. Its text is the whole result of the call."""


class Tool(Struct, frozen=True, eq=False, dict=True):
    """A tool as a model sees it, and the async function that takes its arguments as one dict.

    `as_tool` makes one from a typed function. Build one directly when the schema is at hand.

    Attributes:
        name: What the model calls it: 1 to 64 of A-Z, a-z, 0-9, _ and -.
        description: What the model is told that it does.
        parameters: The JSON Schema of the arguments, which are an object.
        function: An async function of the checked arguments, which gives the result.
        convert: Turns parsed JSON into what `function` takes, and refuses it with ValueError.

    Raises:
        GraphError: The name is not allowed, or the schema or the function is of the wrong kind.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    function: Callable[[dict[str, Any]], Awaitable[Any]]
    convert: Callable[[dict[str, Any]], dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise GraphError(
                f"A tool cannot be named {self.name!r}: providers take 1 to 64 of A-Z, a-z, 0-9, "
                "_ and -. Name it with as_tool(function, name=...)."
            )
        if not isinstance(self.parameters, dict) or not callable(self.function):
            raise GraphError(
                f"Tool {self.name!r} needs a JSON Schema as a dict, and then an async function."
            )

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Check and convert a call's arguments, without running the tool.

        Args:
            arguments: The arguments as parsed JSON.

        Returns:
            The arguments as `function` takes them.

        Raises:
            ToolError: They do not fit the schema, or `convert` refuses them.
        """
        try:
            converted = dict(arguments) if self.convert is None else self.convert(arguments)
            self._validate(arguments)  # which also knows bounds and patterns
        except ValueError as error:
            reason = str(error).rstrip(".")
            raise ToolError(f"Bad arguments for {self.name}: {reason}") from None
        return converted

    async def call(self, arguments: dict[str, Any]) -> Any:
        """Check a call's arguments, and run the tool.

        Args:
            arguments: The arguments as parsed JSON.

        Returns:
            What `function` returns.

        Raises:
            ToolError: The arguments do not fit. The function's own errors pass through as well.
        """
        return await self.function(self.check(arguments))

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        dialect = validators.validator_for(self.parameters, default=Draft202012Validator)
        return dialect(self.parameters, registry=Registry())  # which fetches no reference

    def _validate(self, arguments: dict[str, Any]) -> None:
        if errors := list(self._validator.iter_errors(arguments)):
            from jsonschema.exceptions import best_match

            error = best_match(errors)
            where, reason = error.json_path[2:], error.message[:200]
            raise ValueError(f"{where}: {reason}" if where else reason)


def as_tool(function: Any, *, name: str | None = None, description: str | None = None) -> Tool:
    """Make a `Tool` from a function. The signature gives the schema, and the docstring the words.

    `agent` and `chat` do this themselves, so it is needed only to rename or inspect a tool.

    Args:
        function: A typed function, plain or async, a LangChain tool or a `Tool`. A parameter that
            takes the `Runtime` or an `InjectedState`, or that `functools.partial` has fixed, is
            hidden from the model.
        name: The tool's name, in place of the function's.
        description: What the model is told, in place of the docstring.

    Returns:
        The tool. A plain function runs in a worker thread.

    Raises:
        GraphError: The name is not allowed, the function is a generator or takes `*args` or
            `**kwargs`, or a parameter has no type that a model can write as JSON.

    Example:
        ```python
        def add(a: int, b: int) -> int:
            return a + b

        tool = as_tool(add, description="Add two whole numbers.")
        assert await tool.call({"a": 1, "b": 2}) == 3
        ```
    """
    tool = to_tool(function, sys._getframe(1).f_locals, name)
    return tool if description is None else structs.replace(tool, description=description)


def to_tool(given: Any, scope: LocalNames = None, name: str | None = None) -> Tool:
    """`as_tool`, given the caller's local names as `scope`, for annotations that are text."""
    given = adapted(given, Tool) or given
    if isinstance(given, Tool):
        return given if name is None else structs.replace(given, name=name)
    from stepstream.llm.tools.parameters import Parameters

    parameters = Parameters(given, scope)
    return Tool(
        parameters.name if name is None else name,
        parameters.description,
        parameters.schema,
        partial(_run, parameters.bind, is_async(given)),
        parameters.convert,
    )


def is_from_langchain(value: object) -> bool:
    """Whether the class of `value`, or a base of it, is LangChain's. It imports nothing."""
    return any(cls.__module__.startswith("langchain") for cls in type(value).__mro__)


async def _run(
    bind: Callable[[dict[str, Any]], Callable[[], Any]], on_loop: bool, arguments: dict[str, Any]
) -> Any:
    call = bind(arguments)
    result = call() if on_loop else await to_thread(current_loop(), call)
    return await result if inspect.isawaitable(result) else result
