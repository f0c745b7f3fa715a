"""`changes` gives all that was committed, in order for each thread."""

from typing import Any

import anyio
import pytest

from stepstream import StoreError
from stepstream.checkpoint import Change, Store
from stepstream.testing.workload import TIMEOUT_SECONDS, counter, records_of, write


class FeedTests:
    """`Store.changes` gives every committed record, and its cursors stay valid."""

    async def test_changes_are_the_records_that_were_streamed(self, store: Store) -> None:
        parts = counter(store).stream({"left": 3}, thread="t", modes="checkpoints")
        streamed = [part.data async for part in parts if part.type == "checkpoints"]
        assert [record.position for record in streamed] == [1, 2, 3, 4]
        assert await records_of(store) == streamed

    async def test_each_cursor_resumes_after_its_change(self, store: Store, rival: Store) -> None:
        for thread in "tutu":
            await write(store, thread, "a")
        changes = await store.changes()
        assert [change.record.thread for change in changes] == list("tutu")
        for index, change in enumerate(changes):
            assert await rival.changes(after=change.cursor) == changes[index + 1 :]
        assert await store.changes(limit=2) == changes[:2]

    async def test_a_cursor_outlives_its_record(self, store: Store) -> None:
        await write(store, "t", "a", "b")
        cursor = (await store.changes())[-1].cursor
        await store.prune("t")
        [pruning] = await store.changes(after=cursor)
        assert (pruning.record.kind, pruning.record.position) == ("prune", 2)
        await store.delete("t")
        await write(store, "t", "c")
        for after in (cursor, pruning.cursor):
            assert [c.record.kind async for c in store.changes(after)] == ["delete", "input"]

    async def test_records_larger_than_a_page_come_whole(self, store: Store) -> None:
        await write(store, "t", "a")
        await write(store, "large", "x" * 5_000_000)
        await write(store, "t", "b")
        assert [len(r.body) > 5_000_000 for r in await records_of(store)] == [False, True, False]

    async def test_a_reader_among_writers_misses_nothing(self, store: Store, rival: Store) -> None:
        async def run(writer: Store, thread: str) -> None:
            await counter(writer).invoke({"left": 19}, thread=thread)

        seen: list[Change] = []
        with anyio.fail_after(TIMEOUT_SECONDS):
            async with anyio.create_task_group() as group:
                for writer, thread in zip([store, rival] * 3, "abcdef", strict=True):
                    group.start_soon(run, writer, thread)
                while len(seen) < 6 * 20:
                    seen += await store.changes(after=seen[-1].cursor if seen else None)
        for thread in "abcdef":
            positions = [c.record.position for c in seen if c.record.thread == thread]
            assert positions == list(range(1, 21))

    @pytest.mark.parametrize("cursor", ["nonsense", "1; DROP TABLE stepstream_log", "9" * 30])
    async def test_a_wrong_cursor_of_changes_is_refused(self, store: Store, cursor: Any) -> None:
        with pytest.raises(StoreError, match="not a cursor"):
            await store.changes(after=cursor)
