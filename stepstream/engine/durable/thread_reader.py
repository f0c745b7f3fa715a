"""Reads a thread without running it: its state at any record, its history, and its forks."""

from collections import deque
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from stepstream.channels.values.thawing import thaw
from stepstream.checkpoint.format.codec import Packer, Unpacker
from stepstream.checkpoint.format.head import Head, Replay, StoredGraph
from stepstream.checkpoint.listing import Listing
from stepstream.checkpoint.sql import heads, queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.history import HistoryPager
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.checkpoint.store import Store
from stepstream.concurrency.offload import LARGE_BYTES, off_loop_if
from stepstream.control import Interrupt
from stepstream.engine.api.result import Result, unfinished
from stepstream.engine.durable.interrupts import interrupts_of
from stepstream.engine.durable.left_thread import CompletedState, completed_state
from stepstream.engine.durable.migrating import upgrade_of
from stepstream.engine.durable.namespaces import Namespace
from stepstream.engine.durable.restore import Restorer, packer_of
from stepstream.engine.graph.plan import Plan
from stepstream.engine.graph.status import status_of
from stepstream.errors import GraphError

if TYPE_CHECKING:
    from stepstream.engine.durable.migrations.upgrade import Upgrade


class LoadedThread(Struct, frozen=True):
    """What one transaction has read of a thread: its row as it is now, and its head at a record."""

    row: ThreadRow
    head: Head
    is_running: bool
    cached: CompletedState | None = None
    """If a run in this process has left the state, it is here, and the head has only a position."""

    @property
    def reason(self) -> str | None:
        """Why the thread stands at the head, if the log does not say."""
        if self.head.position < self.row.position:
            return None
        return "running" if self.is_running else self.row.reason

    @property
    def may_be_large(self) -> bool:
        # The row tells the size of the latest state only. An earlier one may have been larger.
        row = self.row
        return self.head.position < row.position or row.snapshot_size + row.backlog > LARGE_BYTES


class ThreadReader:
    """Reads threads as states of `plan`. Without a plan, a state is a dict, as is each model.

    Unless it shows `private` fields, it gives their defaults as a stream does.
    """

    def __init__(self, store: Store, plan: Plan | None = None, private: bool = True) -> None:
        self._store = store
        self._plan = plan
        self._shows_private = private

    @cached_property
    def _packer(self) -> Packer:
        return Packer() if self._plan is None else packer_of(self._plan)

    async def load(
        self, thread: str, at: int | None, use_cache: bool = False
    ) -> LoadedThread | None:
        """Read a thread. With `use_cache`, only its row is read if its state is cached."""

        def load(sql: Transaction) -> LoadedThread | None:
            if (row := queries.find_row(sql, thread)) is None:
                return None
            may_peek = use_cache and at is None and row.status == "completed"
            cached = self._store.heads.peek(row, completed_state) if may_peek else None
            head = heads.load_head(sql, row, at) if cached is None else Head(row.position)
            return LoadedThread(row, head, self._store.is_running(sql, row), cached)

        await self._store.settled(thread)
        return await self._store.read(load)

    async def state(self, thread: str, at: int | None, namespace: Namespace) -> Result[Any]:
        if (loaded := await self.load(thread, at)) is None:
            if at is not None or namespace.names:
                raise queries.unknown_thread(thread)
            return Result(self._new_state, "new", 0, thread)
        return await self.result_of(loaded, namespace)

    async def result_of(self, loaded: LoadedThread, namespace: Namespace) -> Result[Any]:
        row, cached = loaded.row, loaded.cached
        if cached is None:
            where = row.thread, loaded.head, loaded.reason, namespace
            return await off_loop_if(loaded.may_be_large, self._result, *where)
        if cached.plan is self._plan and not namespace.names:
            return await off_loop_if(loaded.may_be_large, self._completed, row, cached)
        again = await self.load(row.thread, row.position)
        if again is None or again.row.origin != row.origin:
            raise queries.unknown_thread(row.thread)
        return await self.result_of(again, namespace)

    def _completed(self, row: ThreadRow, cached: CompletedState) -> Result[Any]:
        schema = cached.plan.schema
        state = schema.plain(cached.at.values)
        shown = state if self._shows_private else schema.public(state)
        where = (row.thread, row.position, (), (), None, cached.parent_id)
        return Result(lambda: shown, "completed", cached.at.step, *where)

    async def fork(self, thread: str, at: int | None, to: str | None) -> Result[Any]:
        if self._plan is not None and self._plan.version:
            await self.state(thread, at, Namespace(()))  # if a migration fails, no copy is made
        target, head = await self._store.fork_and_load(
            thread, at, to, lambda head: upgrade_of(thread, self._plan, head.root)
        )
        return self.result_at(target, head)

    def result_at(self, thread: str, head: Head) -> Result[Any]:
        """Where the root graph stands, in a head that no run has."""
        return self._result(thread, head, None, Namespace(()))

    def history(
        self, thread: str, before: int | None, limit: int | None, namespace: Namespace
    ) -> Listing[Result[Any]]:
        pager: HistoryPager | None = None
        page: deque[Head] = deque()
        has_any = before is not None

        def find(head: Head) -> StoredGraph | None:
            upgrade = upgrade_of(thread, self._plan, head.root) if namespace.names else None
            return namespace.find(head.root if upgrade is None else upgrade.outline())

        def is_checkpoint(head: Head) -> bool:
            graph = find(head)
            return graph is not None and graph.checkpoint == head.position

        async def result_of(head: Head, reason: str | None) -> Result[Any]:
            nonlocal has_any
            has_any = True
            # The state is made when it is first read, but an interrupt's value is made now.
            make = partial(self._result, thread, head, reason, namespace, lazy=True)
            return await off_loop_if(bool(head.replay.open), make)

        async def next_page() -> list[Result[Any]]:
            nonlocal pager
            if pager is None:
                if (loaded := await self.load(thread, before)) is None:
                    return []
                head, graph = loaded.head, find(loaded.head)
                # Where a graph stands takes the place of its latest checkpoint.
                is_first = before is None and graph is not None
                latest = [await result_of(head, loaded.reason)] if is_first else []
                end = head.position if graph is None else graph.checkpoint
                pager = HistoryPager(loaded.row, end, is_checkpoint)
                if latest:
                    return latest
            while not page and not pager.is_done:
                page.extend(await self._store.read(pager.step))
            if not page:
                if not has_any and self._plan is not None:
                    namespace.check_against(self._plan)
                return []
            result = await result_of(page[0], None)
            page.popleft()
            return [result]

        return Listing(next_page, limit)

    def _new_state(self) -> Any:
        if self._plan is None:
            return {}
        schema = self._plan.schema
        values = schema.with_defaults({})
        return None if schema.missing(values) else schema.plain(values)

    def _migrated(self, thread: str, head: Head) -> "tuple[Upgrade | None, StoredGraph, Replay]":
        """The migrations that `head` lacks, if any, and its tasks and questions after those."""
        upgrade = None if head.is_blank else upgrade_of(thread, self._plan, head.root)
        if upgrade is None:
            return None, head.root, head.replay
        outline, replay = upgrade.outline(), head.replay.copy()
        replay.revise(upgrade.revisions(replay))
        return upgrade, outline, replay

    def _result(
        self,
        thread: str,
        head: Head,
        reason: str | None,
        namespace: Namespace,
        lazy: bool = False,
    ) -> Result[Any]:
        plan = self._plan
        upgrade, scope, replay = self._migrated(thread, head)
        for level in namespace.require(thread, scope):
            plan, scope = level.plan_below(plan), level.graph
            upgrade = upgrade and upgrade.children[level.index, level.call]
        if plan is None and not self._shows_private:
            raise GraphError(
                f"The subgraph {'/'.join(namespace.names)!r} is not a node of the graph, so which "
                "of its fields are Private is not known."
            )
        load_state = partial(self._state, thread, plan, scope, upgrade)
        make_state = self._new_state if head.is_blank else load_state
        if not lazy:
            make_state = partial(lambda state: state, make_state())
        nodes = unfinished([task.node for task in scope.tasks], scope.results)
        interrupts: tuple[Interrupt, ...] = tuple(
            interrupt
            for interrupt in (interrupts_of(replay, self._packer) if nodes else ())
            if interrupt.namespace[: len(namespace.names)] == namespace.names
        )
        status = status_of(
            has_tasks=bool(nodes), has_questions=bool(interrupts), is_new=not head.checkpoint
        )
        reason = reason or (None if head.failure is None else "error")
        reason = (reason or scope.reason or "stopped") if status == "paused" else None
        where = (thread, head.position, nodes, interrupts, reason, scope.parent or None)
        return Result(make_state, status, scope.step, *where)

    def _state(
        self, thread: str, plan: Plan | None, scope: StoredGraph, upgrade: "Upgrade | None"
    ) -> Any:
        if upgrade is not None:
            scope = StoredGraph(upgrade.values())
        if plan is None:
            unpack = Unpacker(self._packer, lenient=True).unpack
            return {name: unpack(value) for name, value in scope.values.items()}
        restorer, schema = Restorer(thread, self._packer, frozen=False), plan.schema
        stored = restorer.values(plan, scope)
        values = restorer.complete(plan, schema.with_defaults(dict.fromkeys(stored)))
        fields = {n: stored[n] if n in stored else thaw(v) for n, v in values.items()}
        state = schema.hand_out(fields)
        return state if self._shows_private else schema.public(state)
