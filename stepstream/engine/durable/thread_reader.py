"""Reads a thread without running it: its state at any record, its history, and its forks."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from stepstream.channels.values.freezing import thaw
from stepstream.checkpoint.commit import claims
from stepstream.checkpoint.format.codec import Packer, Unpacker
from stepstream.checkpoint.format.head import Head, StoredGraph
from stepstream.checkpoint.listing import Listing
from stepstream.checkpoint.sql import queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.history import HistoryPager
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.checkpoint.store import Store
from stepstream.concurrency.offload import LARGE_BYTES, off_loop_if
from stepstream.control import Interrupt
from stepstream.engine.api.result import Result, unfinished
from stepstream.engine.durable.interrupts import interrupts_of
from stepstream.engine.durable.restore import Restorer, packer_of
from stepstream.engine.graph.plan import Plan
from stepstream.engine.graph.status import status_of
from stepstream.errors import ResumeError, did_you_mean

_Loaded = tuple[ThreadRow, Head, str | None]


class ThreadReader:
    """Reads threads as states of `plan`. Without a plan, a state is a dict, as is each model."""

    def __init__(self, store: Store, plan: Plan | None = None) -> None:
        self._store = store
        self._plan = plan
        self._packer = Packer() if plan is None else packer_of(plan)

    async def _load(self, thread: str, at: int | None) -> _Loaded | None:
        def load(sql: Transaction) -> _Loaded | None:
            if (row := queries.find_row(sql, thread)) is None:
                return None
            head = queries.load_head(sql, row, at)
            if head.position < row.position:
                return row, head, None
            is_running = claims.is_running(sql, self._store.queue, row)
            return row, head, "running" if is_running else row.reason

        await self._store.settled(thread)
        return await self._store.read(load)

    async def state(
        self, thread: str, at: int | None = None, namespace: Sequence[str] | str = ()
    ) -> Result[Any]:
        if (loaded := await self._load(thread, at)) is None:
            if at is not None or namespace:
                raise queries.unknown_thread(thread)
            return Result(self._new_state, "new", 0, thread)
        row, head, reason = loaded
        path = (namespace,) if isinstance(namespace, str) else tuple(namespace)
        # The row tells the size of the latest state only. An earlier one may have been larger.
        is_large = head.position < row.position or row.snapshot_size + row.backlog > LARGE_BYTES
        return await off_loop_if(is_large, self._result, thread, head, reason, path)

    async def fork(self, thread: str, at: int | None, to: str | None) -> Result[Any]:
        target, head = await self._store.fork_and_load(thread, at, to)
        return self._result(target, head, None)

    def history(
        self, thread: str, before: int | None = None, limit: int | None = None
    ) -> Listing[Result[Any]]:
        rewind: HistoryPager | None = None
        heads: deque[Head] = deque()

        async def result_of(head: Head, reason: str | None) -> Result[Any]:
            # The state is made when it is first read, but an interrupt's value is made now.
            make = partial(self._result, thread, head, reason, lazy=True)
            return await off_loop_if(bool(head.replay.open), make)

        async def next_page() -> list[Result[Any]]:
            nonlocal rewind
            if rewind is None:
                if (loaded := await self._load(thread, before)) is None:
                    return []
                row, head, reason = loaded
                latest = [await result_of(head, reason)] if before is None else []
                rewind = HistoryPager(row, head.checkpoint)
                if latest:
                    return latest
            while not heads and not rewind.is_done:
                heads.extend(await self._store.read(rewind.step))
            if not heads:
                return []
            result = await result_of(heads[0], None)
            heads.popleft()
            return [result]

        return Listing(next_page, limit)

    def _new_state(self) -> Any:
        if self._plan is None:
            return {}
        schema = self._plan.schema
        values = schema.with_defaults({})
        return None if schema.missing(values) else schema.plain(values)

    def _result(
        self,
        thread: str,
        head: Head,
        reason: str | None,
        namespace: tuple[str, ...] = (),
        lazy: bool = False,
    ) -> Result[Any]:
        plan, scope = self._plan, head.root
        for name in namespace:
            plan, scope = self._below(thread, plan, scope, name)
        make_state = partial(self._state, thread, plan, scope)
        if not lazy:
            make_state = partial(lambda state: state, make_state())
        nodes = unfinished([task.node for task in scope.tasks], scope.results)
        interrupts: tuple[Interrupt, ...] = tuple(
            interrupt
            for interrupt in (interrupts_of(head.replay, self._packer) if nodes else ())
            if interrupt.namespace[: len(namespace)] == namespace
        )
        status = status_of(
            has_tasks=bool(nodes), has_questions=bool(interrupts), is_new=not head.checkpoint
        )
        reason = (reason or scope.reason or "stopped") if status == "paused" else None
        return Result(
            make_state, status, scope.step, thread, head.position, nodes, interrupts, reason
        )

    def _state(self, thread: str, plan: Plan | None, scope: StoredGraph) -> Any:
        if plan is None:
            unpack = Unpacker(self._packer, lenient=True).unpack
            return {name: unpack(value) for name, value in scope.values.items()}
        restorer, schema = Restorer(thread, self._packer, frozen=False), plan.schema
        stored = restorer.values(plan, scope)
        values = restorer.complete(plan, schema.with_defaults(dict.fromkeys(stored)))
        return schema.make({n: stored[n] if n in stored else thaw(v) for n, v in values.items()})

    def _below(
        self, thread: str, plan: Plan | None, scope: StoredGraph, name: str
    ) -> tuple[Plan | None, StoredGraph]:
        """The subgraph in progress that `name`, one item of a namespace, stands for."""
        found: dict[str, tuple[Plan | None, StoredGraph]] = {}
        named = sum(task.arg is None for task in scope.tasks)
        for index, calls in scope.children.items():
            task = scope.tasks[index]
            key = index - named if task.key is None else Unpacker(self._packer).unpack(task.key)
            label = task.node if task.arg is None else f"{task.node}:{key}"
            node = plan.nodes.get(task.node) if plan else None
            for call, child in calls.items():
                inner = node.subgraph if node and not call else None
                found[f"{label}#{call}" if call > 1 else label] = (inner, child)
        if name not in found:
            raise ResumeError(
                f"Thread {thread!r} has no subgraph {name!r} in progress at that checkpoint. "
                f"{did_you_mean(name, found)} One that has finished can be read with at=."
            )
        return found[name]
