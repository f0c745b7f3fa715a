"""The observers that watch model calls or tool calls within a block, as tracing does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Generic, ParamSpec

from stepstream.llm.messages import ToolCall

P = ParamSpec("P")


class Observers(Generic[P]):
    """The observers of one kind of call. Each gives a context manager to put around a call."""

    def __init__(self, name: str) -> None:
        self._active: ContextVar[tuple[Callable[P, AbstractContextManager[object]], ...]]
        self._active = ContextVar(name, default=())

    @contextmanager
    def adding(self, observer: Callable[P, AbstractContextManager[object]]) -> Iterator[None]:
        """Have `observer` watch within a block, unless it is watching already."""
        active = self._active.get()
        token = self._active.set(active if observer in active else (*active, observer))
        try:
            yield
        finally:
            self._active.reset(token)

    def enter(self, stack: ExitStack, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Tell each observer of a call, which lasts as long as `stack`."""
        for observer in self._active.get():
            stack.enter_context(observer(*args, **kwargs))


tool_observers: Observers[[ToolCall]] = Observers("stepstream_tool_observers")
"""They watch each call that `agent` or `tool_node` makes of a tool that exists."""
