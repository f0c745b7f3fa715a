"""A checkpointer for a LangGraph graph that a task of ours runs.

The run holds its thread, so LangGraph's records go into the log through the run, and share its
commits. They are read as any saver reads them.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Interrupt

from stepstream import ResumeError, Store
from stepstream.checkpoint.langgraph_log import (
    CheckpointEntry,
    Entry,
    NewEntry,
    PrunedError,
    ThreadLog,
    WritesEntry,
    opened_log,
)
from stepstream.extend import OuterTask, Transaction, find_row
from stepstream.langgraph.entries import Address, Loaded
from stepstream.langgraph.saver import Saver

HAS_RECORDS = "records"
"""The mark of a task that has stored anything of LangGraph's."""
HAS_CHECKPOINT = "checkpoint"
"""The mark of a task that has stored a checkpoint of LangGraph's root graph."""

_POLL_SECONDS = 0.01
_RESUME, _SENDS, _TRIGGER = "__resume__", "__pregel_tasks", "branch:to:"


class EntryWriter:
    """Stores one attempt's entries in order. Those that come while a commit lasts share the next.

    Make it on the asyncio loop where LangGraph runs. `root` is the namespace that stands for
    LangGraph's root. `on_writes` is called on the run's loop with the ids of the tasks whose writes
    the next commit holds.
    """

    def __init__(
        self, task: OuterTask, thread: str, root: str, on_writes: Callable[[Iterable[str]], None]
    ) -> None:
        assert task.store is not None
        self.store: Store = task.store
        self.thread, self.root, self._task, self._on_writes = thread, root, task, on_writes
        self._scope = task.step_digest if root else None
        self.loop, self.loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self.namespaces: set[str] = set()
        """Those that it has been given entries for."""
        self._waiting: deque[NewEntry] = deque()
        self._last: NewEntry | None = None
        self._marks = {mark for mark in (HAS_RECORDS, HAS_CHECKPOINT) if task.has_mark(mark)}
        self._lock = asyncio.Lock()
        self._failure: Exception | None = None

    def add(self, new: NewEntry) -> None:
        """From any thread, have the next `flush` store `new`."""
        for checkpoint in new.checkpoints:
            checkpoint.scope = self._scope or checkpoint.scope
        self.namespaces.update(each.namespace for each in new.checkpoints)
        self.namespaces.update(each.namespace for each in new.writes)
        self._waiting.append(new)

    async def flush(self) -> None:
        """Store what was added. Once that has failed, nothing more is stored."""
        if threading.get_ident() == self.loop_thread:
            await self._flush()
        else:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._flush(), self.loop))

    async def catch_up(self) -> None:
        """Wait until a read sees all that was added. A queue's worker has to wait for the run."""
        await self.flush()
        if self._last is None:
            return
        missing = partial(self._entry_for, self._last)
        while await self.store.read(missing) is not None:
            await asyncio.sleep(_POLL_SECONDS)

    async def _flush(self) -> None:
        async with self._lock:
            if self._failure is not None:
                raise self._failure
            batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if not batch:
                return
            merged = NewEntry(self.thread)
            for new in batch:
                merged.values += new.values
                merged.checkpoints += new.checkpoints
                merged.writes += new.writes
            try:
                entry = await self.store.read(partial(self._entry_for, merged))
                await self._task.on_loop(partial(self._record, merged, entry))
            except Exception as error:
                self._failure = error
                raise
            self._last = batch[-1]

    def _entry_for(self, new: NewEntry, sql: Transaction) -> Entry | None:
        with opened_log(sql, self.store.queue, self.thread, find_row(sql, self.thread)) as log:
            return log.entry_for(new)

    async def _record(self, new: NewEntry, entry: Entry | None) -> None:
        # Nothing waits between these two, so the parts of a task share the commit of its writes.
        self._on_writes(each.task for each in new.writes)
        if entry is not None:
            has_root = any(each.namespace == self.root for each in entry.checkpoints)
            marks = ({HAS_RECORDS, HAS_CHECKPOINT} if has_root else {HAS_RECORDS}) - self._marks
            self._marks |= marks
            await self._task.record("langgraph", entry, sorted(marks))


class RunSaver(Saver):
    """A `Saver` that stores through `writer`, with each namespace below the writer's root."""

    def __init__(self, writer: EntryWriter, serde: SerializerProtocol | None) -> None:
        super().__init__(writer.store, serde=serde)
        self._writer = writer
        self._blocking: set[str] = set()
        """The namespaces of the graphs whose blocking `invoke` an async node has called."""

    def _address(self, config: RunnableConfig) -> Address:
        at, root = Address.of(config), self._writer.root
        return at._replace(namespace="|".join(filter(None, (root, at.namespace))))

    def _config(self, at: Address) -> RunnableConfig:
        namespace = at.namespace.removeprefix(self._writer.root).removeprefix("|")
        return at._replace(namespace=namespace).config()

    async def _append(self, new: NewEntry) -> None:
        if new.thread != self._writer.thread:
            return await super()._append(new)
        self._writer.add(new)
        return await self._writer.flush()

    def _append_blocking(self, new: NewEntry) -> None:
        if new.thread != self._writer.thread:
            return super()._append_blocking(new)
        self._writer.add(new)
        stored = asyncio.run_coroutine_threadsafe(self._writer.flush(), self._writer.loop)
        # A graph that holds up the event loop cannot wait for it. A later flush reports a failure.
        namespace = (new.checkpoints or new.writes)[0].namespace
        return None if self._is_blocking(namespace) else stored.result()

    def _is_blocking(self, namespace: str) -> bool:
        return namespace.startswith(tuple(self._blocking))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        writer, namespace = self._writer, self._address(config).namespace
        if threading.get_ident() == writer.loop_thread:
            self._blocking.add(namespace)
        if namespace in writer.namespaces and not self._is_blocking(namespace):
            asyncio.run_coroutine_threadsafe(writer.catch_up(), writer.loop).result()
        return super().get_tuple(config)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if self._address(config).namespace in self._writer.namespaces:
            await self._writer.catch_up()
        return await super().aget_tuple(config)

    async def take_over(self, root: str, position: int) -> bool:
        """Copy what the namespaces below `root` held at `position`. False if that was pruned."""
        writer = self._writer

        def read(sql: Transaction) -> NewEntry:
            row = find_row(sql, writer.thread)
            assert row is not None
            log = ThreadLog.as_of(sql, row, position)
            groups = (group for name, group in log.checkpoints.items() if name.startswith(root))
            checkpoints = [each for group in groups for each in group.values()]
            writes = log.writes_of(checkpoints)
            try:
                values = list(log.values_in(sql, checkpoints, writes))
            except PrunedError:
                return NewEntry(writer.thread)
            return NewEntry(writer.thread, values, checkpoints, writes)

        new = await self.store.read(read)
        entries: list[CheckpointEntry | WritesEntry] = [*new.checkpoints, *new.writes]
        for entry in entries:
            entry.namespace = writer.root + entry.namespace.removeprefix(root)
        await self._append(new)
        return bool(new.checkpoints)

    async def is_latest(self, id: str) -> bool:
        """Whether this is the id of the root graph's latest checkpoint.

        Raises:
            ResumeError: If the root graph has no checkpoint with it, where LangGraph would go on
                from an empty state.
        """
        thread, root = self._writer.thread, self._writer.root

        def look(sql: Transaction) -> bool:
            with opened_log(sql, self.store.queue, thread, find_row(sql, thread)) as log:
                if log.find(root, id) is None:
                    raise ResumeError(f"Thread {thread!r} has no checkpoint {id!r}.")
                return log.find(root, id) is log.find(root)

        return await self.store.read(look)

    async def used_first_interrupts(self) -> set[str]:
        """The id of the first interrupt of each unfinished task that has had an answer.

        LangGraph takes an answer under that id for whichever interrupt the task comes to next, so
        it must not be sent a second time.
        """
        ids = set()
        for loaded in await self.store.read(self._load_resumed):
            found = self._tuple_of(loaded)
            sends = found.checkpoint["channel_values"].get(_SENDS, ())
            triggers = (name for name in loaded.entry.values if name.startswith(_TRIGGER))
            nodes = {name.removeprefix(_TRIGGER) for name in triggers} | {s.node for s in sends}
            above = Address.of(found.config).namespace
            for task, channel, answers in found.pending_writes or ():
                if channel == _RESUME and answers:
                    places = ("|".join(filter(None, (above, f"{node}:{task}"))) for node in nodes)
                    ids |= {Interrupt.from_ns(None, place).id for place in places}
        return ids

    def _load_resumed(self, sql: Transaction) -> Sequence[Loaded]:
        thread, root = self._writer.thread, self._writer.root
        with opened_log(sql, self.store.queue, thread, find_row(sql, thread)) as log:
            latest = (log.find(name) for name in log.checkpoints if name.startswith(root))
            return [
                Loaded.read(sql, log, entry, {_SENDS, _RESUME})
                for entry in filter(None, latest)
                if any(channel == _RESUME for _, channel, _ in log.writes_after(entry))
            ]
