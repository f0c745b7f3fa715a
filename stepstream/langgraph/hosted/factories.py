"""Gets a compiled LangGraph graph from a graph, a builder or a factory."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from dataclasses import dataclass
from typing import Any, Literal, Self

from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from stepstream import GraphError
from stepstream.extend import describe_value
from stepstream.langgraph.hosted.request import User
from stepstream.langgraph.invocation import Graph

Access = Literal["threads.create_run", "threads.update", "threads.read", "assistants.read"]


@dataclass(frozen=True, slots=True)
class ServerRuntime:
    """What a factory gets for a parameter of the type `langgraph_sdk.runtime.ServerRuntime`.

    Attributes:
        access_context: Why the graph is wanted.
        user: Who wants it, if anybody is authenticated.
        store: The long-term store for that user, if the app has one.
        context: For a run, its context.
    """

    access_context: Access
    user: User | None
    store: BaseStore | None
    context: Any = None

    @property
    def execution_runtime(self) -> Self | None:
        """This, if the graph is wanted for a run, and otherwise None."""
        return self if self.access_context == "threads.create_run" else None

    def ensure_user(self) -> User:
        """The user.

        Raises:
            PermissionError: If nobody is authenticated.
        """
        if self.user is None:
            raise PermissionError(f"Nobody is authenticated for {self.access_context}.")
        return self.user


class GraphSource:
    """What an app's graph comes from. Raises `GraphError` if `given` is nothing of the kind."""

    def __init__(self, given: Any) -> None:
        self.graph: Graph | None = None
        """The graph, unless a factory makes it."""
        self._factory: Callable[..., Any] = given
        self._wants: dict[inspect.Parameter, bool] = {}
        """For each of the factory's parameters, whether it is for the runtime or the config."""
        if isinstance(given, Pregel | StateGraph) or not callable(given):
            self.graph = _compiled(given, "host takes")
        else:
            self._wants = _wants_of(given)

    @asynccontextmanager
    async def opened(self, config: RunnableConfig, runtime: ServerRuntime) -> AsyncIterator[Graph]:
        """The graph, for as long as the block lasts."""
        if self.graph is not None:
            yield self.graph
            return
        given = {each: runtime if wants else config for each, wants in self._wants.items()}
        by_place = [v for each, v in given.items() if each.kind is each.POSITIONAL_ONLY]
        by_name = {each.name: v for each, v in given.items() if each.kind != each.POSITIONAL_ONLY}
        made = self._factory(*by_place, **by_name)
        async with AsyncExitStack() as stack:
            if inspect.isawaitable(made):
                made = await made
            if isinstance(made, AbstractAsyncContextManager):
                made = await stack.enter_async_context(made)
            elif isinstance(made, AbstractContextManager):
                made = stack.enter_context(made)
            yield _compiled(made, "A factory must give")


def _compiled(given: Any, subject: str) -> Graph:
    if isinstance(given, StateGraph):
        return given.compile()
    if not isinstance(given, Pregel):
        raise GraphError(f"{subject} a LangGraph graph, not {describe_value(given)}.")
    return given


def _wants_of(factory: Callable[..., Any]) -> dict[inspect.Parameter, bool]:
    """This goes by names, since an annotation may be text that only a type checker can resolve."""
    wants: dict[inspect.Parameter, bool] = {}
    for parameter in inspect.signature(factory).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        hint = "" if parameter.annotation is parameter.empty else str(parameter.annotation)
        is_runtime = "Runtime" in hint or (not hint and parameter.name == "runtime")
        is_config = "RunnableConfig" in hint or parameter.name == "config"
        if not (is_runtime or is_config or parameter.default is parameter.empty):
            continue
        if is_runtime in wants.values():
            raise GraphError(
                f"A graph's factory may take a config and a ServerRuntime, but {factory!r} also "
                f"needs `{parameter.name}`. Give that a default."
            )
        wants[parameter] = is_runtime
    return wants
