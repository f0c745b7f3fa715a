"""`CompiledGraph`: the calls that run a graph, and that read and change its threads."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack

from stepstream.concurrency.loops import current_loop
from stepstream.control import Goto
from stepstream.engine.api.execution import Execution, update_state, updating_thread
from stepstream.engine.api.options import RunOptions, needs_store
from stepstream.engine.api.result import Result
from stepstream.engine.api.stream import Stream
from stepstream.engine.graph.plan import BUILT_BY_A_NODE, Plan
from stepstream.engine.scheduler.attempt import current_attempt
from stepstream.errors import GraphError

if TYPE_CHECKING:
    from stepstream.checkpoint.listing import Listing
    from stepstream.checkpoint.store import Store
    from stepstream.engine.api.sync import BlockingGraph
    from stepstream.engine.durable.namespaces import Namespace
    from stepstream.engine.durable.thread_reader import ThreadReader

StateT = TypeVar("StateT")


class CompiledGraph(Generic[StateT]):
    """A graph that is ready to run, as `StateGraph.compile` gives it.

    It never changes, and serves any number of runs at once, under asyncio or trio. It can also be
    a node of another graph.

    Args:
        plan: The checked nodes and edges, which `compile` makes.
        store: Where runs are checkpointed, or `None` to store nothing.

    Raises:
        GraphError: `store` did not come from `open_store`.
    """

    __slots__ = ("_plan", "_store")

    def __init__(self, plan: Plan, store: "Store | None") -> None:
        if store is not None and not hasattr(store, "queue"):
            raise GraphError(
                f"store must come from open_store(...), not be a {type(store).__name__}."
            )
        self._plan = plan
        self._store = store
        if current_attempt.get(None) is not None:
            plan.cache[BUILT_BY_A_NODE] = True

    def __repr__(self) -> str:
        return f"<CompiledGraph of {self._plan.schema.cls.__name__}: {len(self._plan.nodes)} nodes>"

    @property
    def plan(self) -> Plan:
        """The graph's tables, for stepstream's own packages."""
        return self._plan

    @property
    def store(self) -> "Store | None":
        """The store that holds this graph's threads, or `None` if it has none."""
        return self._store

    @property
    def sync(self) -> "BlockingGraph[StateT]":
        """The same calls in blocking form, for scripts, notebooks and plain `def` nodes."""
        from stepstream.engine.api.sync import BlockingGraph

        return BlockingGraph(self)

    def with_store(self, store: "Store | None") -> "CompiledGraph[StateT]":
        """Give the same graph on another store. This one stays as it is.

        Args:
            store: A store from `open_store`, or `None` to store nothing.

        Returns:
            A graph with the same nodes, edges and options.

        Raises:
            GraphError: `store` did not come from `open_store`.
        """
        return CompiledGraph(self._plan, store)

    def mermaid(self) -> str:
        """Draw the graph, with its subgraphs.

        Returns:
            The text of a Mermaid flowchart. Solid arrows are edges, dotted ones are the choices
                of routers and commands, and thick ones are joins.
        """
        from stepstream.engine.graph.mermaid import draw

        return draw(self._plan)

    def stream(self, input: Any, **options: Unpack[RunOptions]) -> Stream[StateT]:
        """Run the graph, and yield what happens as typed parts.

        The run starts when the stream is entered or first read, and stops if the reader leaves.
        Only the errors below are raised by this call. The others that `invoke` lists are raised
        when the stream is entered or read.

        Args:
            input: What to run on, as for `invoke`.
            **options: The keywords of [`RunOptions`][stepstream.engine.api.options.RunOptions].
                `modes` chooses the parts.

        Returns:
            A stream that can be read once.

        Raises:
            GraphError: An option is unknown, has a wrong value, or needs a store that the graph
                lacks.
            ResumeError: `input` is `None` or a `Resume`, and no `thread` is given.

        Example:
            ```python
            async with app.stream({"topic": "tides"}, modes=["updates", "custom"]) as parts:
                async for part in parts:
                    print(part.type, part.data)
            print(parts.result.state)
            ```
        """
        return Stream(Execution(self._plan, self._store, input, options))

    async def invoke(self, input: Any, **options: Unpack[RunOptions]) -> Result[StateT]:
        """Run the graph in the calling task, until it ends, pauses or asks a question.

        If the call is cancelled, the run's async tasks are stopped first, and what was stored
        stays. When a node makes the call and gives no `thread`, the graph is a subgraph of that
        node's run.

        Args:
            input: A dict of fields or a state object, which is merged into the state through the
                reducers. `{}` starts from the defaults, and `Json(data)` is converted to the
                fields' types. `None` continues a stored thread, and a `Resume` answers its
                questions.
            **options: The keywords of [`RunOptions`][stepstream.engine.api.options.RunOptions].

        Returns:
            Where the run ended, with its state.

        Raises:
            GraphError: An option is wrong, or a router or a `Command` names no allowed node.
            UpdateError: The input or a node's update cannot be written to the state.
            StepLimitError: There was still work after `max_steps` steps.
            NodeTimeoutError: A node's last attempt ran past its timeout.
            ResumeError: The thread cannot be continued or answered with this input.
            ThreadConflictError: Another run has the thread.
            StoreError: The store cannot be read or written.
            Exception: Whatever a node or router raised, with a note of where.

        Example:
            ```python
            result = await app.invoke({"topic": "tides"}, thread="t1", pause_before="review")
            assert result.status == "paused"
            result = await app.invoke(None, thread="t1")
            ```
        """
        execution: Execution[StateT] = Execution(self._plan, self._store, input, options)
        execution.prepare(current_loop())
        await execution.execute()
        return execution.result()

    async def get_state(
        self, thread: str, at: int | None = None, namespace: Sequence[str] = ()
    ) -> Result[StateT]:
        """Read where a thread stands, or where it stood. No node runs.

        Args:
            thread: The thread's id.
            at: A `checkpoint_id` from the thread's past. By default, its latest.
            namespace: The subgraph to read, as parts and interrupts name it. It must have been in
                progress at that checkpoint. By default, the root graph.

        Returns:
            The thread at that point. One that the store lacks has the status `"new"`.

        Raises:
            GraphError: The graph has no store, or `thread` is not text.
            ResumeError: The thread has no such checkpoint or subgraph, or what is stored no
                longer fits the state class.
            StoreError: The store cannot be read.
        """
        return await self._reader("get_state").state(thread, at, _namespace(namespace))

    def history(
        self,
        thread: str,
        before: int | None = None,
        limit: int | None = None,
        namespace: Sequence[str] = (),
    ) -> "Listing[Result[StateT]]":
        """List where a thread stands, then each earlier checkpoint of the root or a subgraph.

        After a `rewind`, every branch is listed. Follow `parent_id` to read one of them.

        Args:
            thread: The thread's id. One that the store lacks has an empty history.
            before: List only what came before this `checkpoint_id`. For the next page, pass the
                last one of the page before.
            limit: The most results to give. By default, all.
            namespace: The subgraph whose checkpoints to list, as parts and interrupts name it.
                Each time that it has run is listed. By default, the root graph.

        Returns:
            The results, newest first. `async for` reads them a page at a time, and `await` gives
                them as a list.

        Raises:
            GraphError: The graph has no store, or `limit` is not a whole number of at least 0.
                Reading the results raises this too, if `namespace` names no node.
            ResumeError: The thread has no checkpoint `before`. Reading the results raises this.
            StoreError: The store cannot be read. Reading the results raises this.

        Example:
            ```python
            async for past in app.history("t1", limit=10):
                print(past.checkpoint_id, past.next, past.state)
            ```
        """
        return self._reader("history").history(thread, before, limit, _namespace(namespace))

    async def update_state(
        self,
        thread: str,
        update: Any = None,
        goto: Goto | None = None,
        namespace: Sequence[str] = (),
    ) -> Result[StateT]:
        """Write to a thread without running it. The thread is made if it is new.

        Args:
            thread: The thread's id.
            update: The fields to write, which go through their reducers. Wrap a value in
                `Overwrite` to bypass its reducer.
            goto: Names, `Send`s or `END`, to replace the tasks that were to run next. The results
                of finished tasks are merged first, and open questions are dropped. By default,
                the pending tasks and the questions stay.
            namespace: The subgraph in progress to write to, as parts and interrupts name it.
                `update` and `goto` then name its fields and nodes, and it hands the update to its
                parent as it does its nodes' writes. By default, the root graph.

        Returns:
            Where the thread, or the subgraph, stands now. An input of `None` continues it.

        Raises:
            GraphError: The graph has no store, `thread` is not text, or `goto` names no node.
            UpdateError: `update` cannot be written to the state.
            ResumeError: What is stored no longer fits the graph, and this call does not mend it.
                Or no such subgraph is in progress.
            ThreadConflictError: A run has the thread.
            StoreError: The store cannot be read or written.

        Example:
            ```python
            await app.update_state("t1", {"topic": "moons"}, goto="draft")
            result = await app.invoke(None, thread="t1")
            ```
        """
        from stepstream.checkpoint.store import check_thread

        store, options = self._needed_store("update_state"), {"thread": check_thread(thread)}
        if (inside := _namespace(namespace)).names:
            from stepstream.engine.durable.subgraph_update import update_subgraph

            at = await update_subgraph(
                store, self._plan, thread, inside, update, goto, updating_thread.get()
            )
            return await self._reader("update_state").state(thread, at, inside)
        execution: Execution[StateT] = Execution(self._plan, store, {}, options)
        return await update_state(execution, current_loop(), update, goto)

    async def fork(
        self, thread: str, at: int | None = None, to: str | None = None
    ) -> Result[StateT]:
        """Copy a thread, with its history, to a new thread that does not depend on it.

        Continuing the copy repeats whatever was done after `at`, the effects of `rt.once` included.
        To go back within the thread, use `rewind`.

        Args:
            thread: The id of the thread to copy.
            at: The last `checkpoint_id` to copy. By default, the latest.
            to: The id of the copy. By default, a new one is made.

        Returns:
            Where the copy stands. Its id is the result's `thread`.

        Raises:
            GraphError: The graph has no store, or an id is not text.
            ResumeError: The store has no such thread or checkpoint.
            ThreadConflictError: The thread `to` exists already.
            StoreError: The store cannot be read or written.

        Example:
            ```python
            first = (await app.history("t1"))[-1]
            copy = await app.fork("t1", at=first.checkpoint_id)
            result = await app.invoke(None, thread=copy.thread)
            ```
        """
        return await self._reader("fork").fork(thread, at, to)

    async def rewind(self, thread: str, to: int) -> Result[StateT]:
        """Take a thread back to a past checkpoint, to go on from there. No node runs.

        This adds a checkpoint that has the state and the pending tasks of `to`. All that came after
        `to` stays in `history`, and can be rewound to in its turn. Steps count on from the latest,
        so the pending tasks are new ones: they ask their questions and make their `rt.once` calls
        afresh. The thread keeps its metadata.

        Args:
            thread: The thread's id.
            to: A `checkpoint_id` from the thread's past, in any branch or subgraph. 0 is
                the thread's beginning, before its first input.

        Returns:
            Where the thread stands now. An input of `None` continues it.

        Raises:
            GraphError: The graph has no store, or `thread` is not text.
            ResumeError: The store has no such thread or checkpoint, as after `prune`, or the state
                there no longer fits the state class.
            ThreadConflictError: A run has the thread.
            StoreError: The store cannot be read or written.

        Example:
            ```python
            first = (await app.history("t1"))[-1]
            await app.rewind("t1", to=first.checkpoint_id)
            result = await app.invoke(None, thread="t1")
            ```
        """
        from stepstream.engine.durable.rewind import rewind

        return await rewind(self._needed_store("rewind"), self._reader("rewind"), thread, to)

    def _needed_store(self, call: str) -> "Store":
        if self._store is None:
            raise needs_store(call)
        return self._store

    def _reader(self, call: str) -> "ThreadReader":
        from stepstream.engine.durable.thread_reader import ThreadReader

        return ThreadReader(self._needed_store(call), self._plan)


def _namespace(names: Sequence[str]) -> "Namespace":
    """Its module is imported on first use, since a graph with no store needs none of it."""
    from stepstream.engine.durable.namespaces import Namespace

    return Namespace(names)
