"""A store's threads, for code that has no graph or does not yet know which: commands and servers.

With no graph to name the classes, a state comes back as a dict, and so does each model in it.
`Private` fields are then included.
"""

from collections.abc import Sequence
from typing import Any, cast

from stepstream.checkpoint.listing import Listing
from stepstream.checkpoint.sql.search import info_of
from stepstream.checkpoint.store import Store
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.api.description import GraphDescription
from stepstream.engine.api.result import Result
from stepstream.engine.durable.details import DetailedResult, DetailReader
from stepstream.engine.durable.namespaces import Namespace
from stepstream.engine.durable.rewind import rewind
from stepstream.engine.durable.thread_reader import LoadedThread, ThreadReader
from stepstream.engine.graph.plan import Plan


class StoredThread:
    """A thread as one transaction has read it. Its methods tell of no later change.

    Attributes:
        info: What `Store.info` gives. Its metadata may say which graph the thread belongs to.
        row: The row that `info` was made from.
        failure: What its latest run had failed with, unless it had gone on since.
        may_be_large: Whether work on the whole state could hold up an event loop.

    Args:
        store: The store that has the thread.
        loaded: What was read. Only `load_thread` makes one.
    """

    def __init__(self, store: Store, loaded: LoadedThread) -> None:
        self._store, self._loaded = store, loaded
        self.info = info_of(loaded.row, loaded.is_running)
        self.row, self.failure = loaded.row, loaded.head.failure
        self.may_be_large = loaded.may_be_large

    async def result(
        self,
        graph: CompiledGraph[Any] | None = None,
        namespace: Sequence[str] = (),
        private: bool = True,
    ) -> Result[Any]:
        """What `CompiledGraph.get_state` would have given.

        Args:
            graph: The thread's graph. Without it, the state is a dict.
            namespace: The path to a subgraph that was in progress.
            private: Whether `Private` fields have their values, and not their defaults.

        Raises:
            ResumeError: There is no such subgraph, or the state no longer fits its class.
            GraphError: Without `private`, for a graph whose state class is not known, as that of
                a graph which a node has called is not.
        """
        reader = ThreadReader(self._store, graph.plan if graph else None, private)
        return await reader.result_of(self._loaded, Namespace(namespace))

    async def details(
        self, graph: CompiledGraph[Any], namespace: Sequence[str], private: bool
    ) -> DetailedResult:
        """Like `result`, with the unfinished tasks and the checkpoint's origin.

        Args:
            graph: The thread's graph.
            namespace: The path to a subgraph that was in progress.
            private: Whether `Private` fields have their values, and not their defaults.
        """
        reader = DetailReader(self._store, graph.plan, private)
        return cast(DetailedResult, await reader.result_of(self._loaded, Namespace(namespace)))

    def subgraphs(
        self, graph: CompiledGraph[Any], namespace: Sequence[str]
    ) -> list[GraphDescription | None]:
        """Describe each subgraph on the way down to one that is in progress.

        Args:
            graph: The thread's graph.
            namespace: The path to the subgraph.

        Returns:
            An item for each name in `namespace`. It is None from a graph that a node has called on.

        Raises:
            ResumeError: There is no such subgraph.
        """
        plan: Plan | None = graph.plan
        found = []
        for level in Namespace(namespace).require(self.info.thread, self._loaded.head.root):
            plan = level.plan_below(plan)
            found.append(None if plan is None else GraphDescription(plan))
        return found


async def load_thread(store: Store, thread: str, at: int | None = None) -> StoredThread | None:
    """Read a thread's `info` and its state in one transaction.

    Args:
        store: The store that has the thread.
        thread: The thread's id.
        at: The id of the checkpoint whose state is wanted. The default is the latest.

    Returns:
        The thread, or None if the store lacks it.

    Raises:
        ResumeError: There is no such checkpoint.
    """
    loaded = await ThreadReader(store).load(thread, at, use_cache=True)
    return None if loaded is None else StoredThread(store, loaded)


def stored_history(
    store: Store,
    thread: str,
    before: int | None = None,
    limit: int | None = None,
    namespace: Sequence[str] = (),
    *,
    graph: CompiledGraph[Any] | None = None,
    private: bool = True,
) -> Listing[Result[Any]]:
    """Like `CompiledGraph.history`, but the graph may be left out, or its secrets hidden.

    Args:
        store: The store that has the thread.
        thread: The thread's id.
        before: Start below the checkpoint that has this id.
        limit: The most checkpoints to give. The default is all.
        namespace: The path to the subgraph whose checkpoints are wanted.
        graph: As for `StoredThread.result`.
        private: Likewise.

    Returns:
        The thread at each checkpoint, newest first. Use `async for`, or `await` a list.
    """
    reader = ThreadReader(store, graph.plan if graph else None, private)
    return reader.history(thread, before, limit, Namespace(namespace))


def detailed_history(
    graph: CompiledGraph[Any],
    thread: str,
    before: int | None,
    namespace: Sequence[str],
    private: bool,
) -> Listing[DetailedResult]:
    """Like `stored_history`, with what `StoredThread.details` adds.

    Args:
        graph: The thread's graph, with its store.
        thread: The thread's id.
        before: Start below the checkpoint that has this id.
        namespace: The path to the subgraph whose checkpoints are wanted.
        private: Whether `Private` fields have their values, and not their defaults.
    """
    assert graph.store is not None
    reader = DetailReader(graph.store, graph.plan, private)
    return cast(Listing[DetailedResult], reader.history(thread, before, None, Namespace(namespace)))


async def rewind_stored(store: Store, thread: str, to: int) -> Result[dict[str, Any]]:
    """Like `CompiledGraph.rewind`, but with no graph.

    Args:
        store: The store that has the thread.
        thread: The thread's id.
        to: The id of the checkpoint to go back to.

    Returns:
        Where the thread stands now.

    Raises:
        ResumeError: There is no such thread or checkpoint.
        ThreadConflictError: A run has the thread.
    """
    return await rewind(store, ThreadReader(store), thread, to)
