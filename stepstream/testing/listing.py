"""`threads` lists what a store holds, and any text is a thread id."""

import random
from typing import Any

import anyio
import pytest

from stepstream import GraphError
from stepstream.checkpoint import Store, replicate
from stepstream.testing.workload import approval, contents, counter, notes_of, running, write

_LONG = random.Random(0).randbytes(20_000).hex()  # too random to be compressed into an index
_ODD_IDS = [
    *("", " ", "t", "T", "t ", "1", "1.0", "NULL", "%", "_", "?", "%s", "$1", "\\", "\n"),
    *("'", '"', "'; DROP TABLE stepstream_log; --", '{"a,b"}', "../t"),
    *("\x00", "t\x00", "t\x00u", "\x1b", "\x1b0000", "\ud800", "\udc00\ud800", "\ufffd"),
    *("\xe9", "e\u0301", "\U0001f9f5", "\ud83e\uddf5", _LONG, _LONG + "x"),
]


async def _ids(store: Store, **options: Any) -> list[str]:
    return [info.thread async for info in store.threads(**options)]


class ListingTests:
    """Threads can be listed, searched and paged through."""

    async def test_an_empty_store_has_nothing(self, store: Store) -> None:
        assert await store.threads() == []
        assert await store.changes() == []
        assert await store.info("t") is None
        assert (await counter(store).get_state("t")).status == "new"

    async def test_threads_by_status(self, store: Store) -> None:
        await write(store, "completed", "a")
        await counter(store).invoke({"left": 2}, thread="paused", steps=1)
        await approval(store, []).invoke({}, thread="waiting")
        assert await _ids(store) == ["waiting", "paused", "completed"]
        for status in ("waiting", "paused", "completed"):
            assert await _ids(store, where={"status": status}) == [status]
        with pytest.raises(GraphError, match="Did you mean 'waiting'"):
            await store.threads(where={"status": "wating"})

    async def test_threads_says_which_are_running(self, store: Store, rival: Store) -> None:
        async with running(store, "t"):
            for reader in (store, rival):
                assert [info.running async for info in reader.threads()] == [True]
        assert [info.running async for info in rival.threads()] == [False]

    async def test_threads_by_metadata(self, store: Store) -> None:
        described: dict[str, dict[str, Any]] = {
            "ann": {"user": "ann", "n": 1},
            "anna": {"user": "anna", "n": 12},
            "nested": {"about": {"user": "ann", "n": 1}},
            "odd": {"user": "%_'\"\\\x00\xe9?", "tags": ["x", None], "n": None},
        }
        for thread, metadata in described.items():
            await counter(store).invoke({}, thread=thread, metadata=metadata)
        assert {info.thread: info.metadata async for info in store.threads()} == described
        for thread, metadata in described.items():
            for key, value in metadata.items():
                assert await _ids(store, where={key: value}, limit=1) == [thread]
        assert await _ids(store, where={"user": "%"}) == []
        assert await _ids(store, where={"user": "ann", "n": 12}) == []
        assert await _ids(store, where={"user": "ann", "status": "completed"}) == ["ann"]

    async def test_a_later_run_adds_to_the_metadata(self, store: Store) -> None:
        await counter(store).invoke({}, thread="t", metadata={"user": "ann", "n": 1})
        await counter(store).invoke({}, thread="t", metadata={"n": 2})
        assert [info.metadata async for info in store.threads()] == [{"user": "ann", "n": 2}]

    async def test_paging_gives_each_thread_once(self, store: Store) -> None:
        async with anyio.create_task_group() as group:
            for number in range(300):
                group.start_soon(write, store, str(number), "a")
        everything = await _ids(store)
        assert sorted(everything) == sorted(map(str, range(300)))
        paged: list[str] = []
        cursor = None
        while page := await store.threads(limit=70, after=cursor):
            paged += (info.thread for info in page)
            cursor = page[-1].cursor
            await store.delete(page[-1].thread)
            await write(store, f"after {cursor}", "a")
        assert paged == everything

    @pytest.mark.parametrize("cursor", ["nonsense", "nan:0", "1.0:\x00", 7])
    async def test_a_wrong_cursor_of_threads_is_refused(self, store: Store, cursor: Any) -> None:
        with pytest.raises(GraphError, match="cursor"):
            await store.threads(after=cursor)

    async def test_any_text_is_a_thread_id(self, store: Store, peer: Store) -> None:
        for number, thread in enumerate(_ODD_IDS):
            await write(store, thread, str(number), "next")
            await store.prune(thread)
            await store.fork(thread, to=f"fork of {thread}")
        for number, thread in enumerate(_ODD_IDS):
            assert await notes_of(store, thread) == [str(number), "next"]
        await replicate(store, peer)
        assert await contents(peer) == await contents(store)
        for thread in _ODD_IDS:
            assert await store.delete(f"fork of {thread}")
        await replicate(store, peer)
        assert await _ids(store) == await _ids(peer) == _ODD_IDS[::-1]
