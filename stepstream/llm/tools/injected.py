"""What a tool is given besides the model's arguments: the state, and the call that it answers."""

import sys
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn

from msgspec import Struct

from stepstream.errors import GraphError
from stepstream.extend import current_task
from stepstream.llm.messages import new_id


class InjectedState(Struct, frozen=True):
    """Marks a tool's parameter as the graph's state. The model neither sees nor sets it.

    The tool gets the state as its step began, and cannot change it except by returning a `Command`.

    Attributes:
        field: The one field to pass, in place of the whole state.

    Example:
        ```python
        def total(cart: Annotated[list[str], InjectedState("cart")]) -> int:
            return len(cart)
        ```
    """

    field: str | None = None

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> NoReturn:
        """Leave the parameter out of pydantic's schema, and so of LangChain's `bind_tools`."""
        from pydantic_core import PydanticOmit

        raise PydanticOmit


class RunningCall(Struct):
    """The call that the running tool answers, for tools that are written for LangChain.

    Attributes:
        id: The call's id.
        message: LangChain's own `ToolMessage` for the result, once the tool has made one. It may
            hold what our `Message` has no place for, such as an artifact.
    """

    id: str
    message: Any = None


running_call: ContextVar[RunningCall | None] = ContextVar("stepstream_tool_call", default=None)


def state_mark(metadata: Iterable[Any]) -> InjectedState | None:
    """The mark among the items of an `Annotated`. LangGraph's of the same name counts too."""
    theirs = getattr(
        sys.modules.get("langgraph.prebuilt.tool_node"), "InjectedState", InjectedState
    )
    for mark in metadata:
        if mark is InjectedState or mark is theirs:
            return InjectedState()
        if isinstance(mark, InjectedState | theirs):
            return InjectedState(mark.field)
    return None


def marks_call_id(metadata: Iterable[Any]) -> bool:
    """Whether one of the items of an `Annotated` is LangChain's `InjectedToolCallId`."""
    return _has_langchain_mark(metadata, "InjectedToolCallId")


def marks_injected(metadata: Iterable[Any]) -> bool:
    """Whether one of them is any of LangChain's marks for what a model must not set."""
    return _has_langchain_mark(metadata, "InjectedToolArg")


def _has_langchain_mark(metadata: Iterable[Any], name: str) -> bool:
    """A mark is a class or an instance of it. This imports nothing."""
    cls = getattr(sys.modules.get("langchain_core.tools.base"), name, ())
    return any(issubclass(m if isinstance(m, type) else type(m), cls) for m in metadata)


def call_id() -> str:
    """The id of the call that is being answered, or a new one if a tool was called directly."""
    running = running_call.get()
    return new_id() if running is None else running.id


def injected_state(mark: InjectedState, tool: str) -> Any:
    """What a parameter of `tool` that has this mark is given."""
    task = current_task()
    if task is None:
        raise GraphError(f"Tool {tool!r} reads the state, so it runs only in a graph.")
    state = task.state()
    if mark.field is None:
        return state
    try:
        return field_of(state, mark.field)
    except (KeyError, AttributeError):
        raise GraphError(
            f"Tool {tool!r} reads the field {mark.field!r}, which the state does not have."
        ) from None


def field_of(state: Any, name: str) -> Any:
    """A field of any kind of state object."""
    return state[name] if isinstance(state, Mapping) else getattr(state, name)
