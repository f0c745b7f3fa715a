"""A compiled graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack

from stepstream.concurrency.loops import current_loop
from stepstream.control import Send
from stepstream.engine.api.execution import Execution, update_state
from stepstream.engine.api.options import RunOptions, needs_store
from stepstream.engine.api.result import Result
from stepstream.engine.api.stream import Stream
from stepstream.engine.graph.plan import Plan
from stepstream.errors import GraphError

if TYPE_CHECKING:
    from stepstream.checkpoint.listing import Listing
    from stepstream.checkpoint.store import Store
    from stepstream.engine.api.sync import BlockingGraph
    from stepstream.engine.durable.thread_reader import ThreadReader

StateT = TypeVar("StateT")
Goto = str | Send | Sequence[str | Send]


class CompiledGraph(Generic[StateT]):
    """A graph that is ready to run. It never changes, and serves any number of runs at once."""

    __slots__ = ("_plan", "_store")

    def __init__(self, plan: Plan, store: "Store | None") -> None:
        if store is not None and not hasattr(store, "queue"):
            raise GraphError(
                f"store must come from open_store(...), not be a {type(store).__name__}."
            )
        self._plan = plan
        self._store = store

    def __repr__(self) -> str:
        return f"<CompiledGraph of {self._plan.schema.cls.__name__}: {len(self._plan.nodes)} nodes>"

    @property
    def plan(self) -> Plan:
        """The graph's tables, for stepstream's own packages."""
        return self._plan

    @property
    def store(self) -> "Store | None":
        return self._store

    @property
    def sync(self) -> "BlockingGraph[StateT]":
        """The same calls in blocking form, for scripts, notebooks and plain `def` nodes."""
        from stepstream.engine.api.sync import BlockingGraph

        return BlockingGraph(self)

    def with_store(self, store: "Store | None") -> "CompiledGraph[StateT]":
        """The same graph on another store."""
        return CompiledGraph(self._plan, store)

    def mermaid(self) -> str:
        """The graph, with its subgraphs, as a Mermaid flowchart."""
        from stepstream.engine.graph.mermaid import draw

        return draw(self._plan)

    def stream(self, input: Any, **options: Unpack[RunOptions]) -> Stream[StateT]:
        """The parts of a run on `input`: an update, `None` to continue a thread, or a `Resume`."""
        return Stream(Execution(self._plan, self._store, input, options))

    async def invoke(self, input: Any, **options: Unpack[RunOptions]) -> Result[StateT]:
        """Run in the calling task until the graph ends, pauses or asks a question.

        If this is cancelled, its async tasks are stopped first, and what was stored stays.
        """
        execution: Execution[StateT] = Execution(self._plan, self._store, input, options)
        execution.prepare(current_loop())
        await execution.execute()
        return execution.result()

    async def get_state(
        self, thread: str, at: int | None = None, namespace: Sequence[str] = ()
    ) -> Result[StateT]:
        """Where a thread stands, or stood at checkpoint `at`, in the subgraph at `namespace`."""
        return await self._reader("get_state").state(thread, at, namespace)

    def history(
        self, thread: str, before: int | None = None, limit: int | None = None
    ) -> "Listing[Result[StateT]]":
        """The thread at each checkpoint, newest first. Use `async for`, or `await` a list."""
        return self._reader("history").history(thread, before, limit)

    async def update_state(
        self, thread: str, update: Any = None, goto: Goto | None = None
    ) -> Result[StateT]:
        """Write to a thread through its reducers. `goto` replaces what was to run next."""
        from stepstream.checkpoint.store import check_thread

        store, options = self._needed_store("update_state"), {"thread": check_thread(thread)}
        execution: Execution[StateT] = Execution(self._plan, store, {}, options)
        return await update_state(execution, current_loop(), update, goto)

    async def fork(
        self, thread: str, at: int | None = None, to: str | None = None
    ) -> Result[StateT]:
        """Copy a thread up to the checkpoint `at` to a new thread, and say where that stands."""
        return await self._reader("fork").fork(thread, at, to)

    def _needed_store(self, call: str) -> "Store":
        if self._store is None:
            raise needs_store(call)
        return self._store

    def _reader(self, call: str) -> "ThreadReader":
        from stepstream.engine.durable.thread_reader import ThreadReader

        return ThreadReader(self._needed_store(call), self._plan)
