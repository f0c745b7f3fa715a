"""`apply` takes another store's records one at a time. Here the store under test receives them."""

import pytest
from msgspec.structs import replace

from stepstream import StoreError, ThreadConflictError
from stepstream.checkpoint import Record, Store
from stepstream.testing.workload import (
    approval,
    contents,
    counter,
    finish,
    notes_of,
    records_of,
    running,
    write,
)


async def _apply(store: Store, records: list[Record]) -> None:
    for record in records:
        await store.apply(record)


class ApplyTests:
    """`Store.apply` takes another store's records once each, and refuses those that do not fit."""

    async def test_apply_is_idempotent(self, store: Store, peer: Store) -> None:
        await finish(approval(peer, []), "t")
        records = await records_of(peer)
        for record in records:
            await _apply(store, [record, record, records[0]])
        await _apply(store, records[::-1])
        assert await records_of(store) == records
        assert await contents(store) == await contents(peer)

    async def test_apply_refuses_a_gap(self, store: Store, peer: Store) -> None:
        await write(peer, "t", "a", "b", "c")
        first, second, third = await records_of(peer)
        with pytest.raises(StoreError, match="Record 2 of thread 't' would leave a gap"):
            await store.apply(second)
        await store.apply(first)
        with pytest.raises(StoreError, match="Record 3 of thread 't' would leave a gap"):
            await store.apply(third)
        assert await records_of(store) == [first]

    async def test_apply_refuses_a_history_that_diverged(self, store: Store, peer: Store) -> None:
        await write(peer, "t", "a")
        await _apply(store, await records_of(peer))
        await write(store, "t", "mine")
        await write(peer, "t", "theirs", "more")
        theirs = (await records_of(peer))[1:]
        await peer.prune("t")
        theirs += (await records_of(peer))[:1]
        await peer.delete("t")
        for record in [*theirs, *await records_of(peer)]:
            with pytest.raises(StoreError, match=r"thread 't'.*diverged"):
                await store.apply(record)
        assert await notes_of(store, "t") == ["a", "mine"]

    async def test_apply_tells_two_threads_of_one_id_apart(self, store: Store, peer: Store) -> None:
        await write(store, "t", "mine")
        await write(peer, "t", "theirs")
        with pytest.raises(StoreError, match="diverged"):
            await _apply(store, await records_of(peer))
        await peer.delete("t")
        await _apply(store, await records_of(peer))
        assert await notes_of(store, "t") == ["mine"]

    @pytest.mark.parametrize("is_pruned", [False, True])
    async def test_apply_refuses_a_damaged_record(
        self, store: Store, peer: Store, is_pruned: bool
    ) -> None:
        await write(peer, "t", "a", "b")
        await peer.prune("t", keep=1 if is_pruned else 2)
        record = (await records_of(peer))[0]
        for damaged in (replace(record, body=record.body[:-1]), replace(record, status="waiting")):
            with pytest.raises(StoreError, match=f"Record {record.position} of thread 't'"):
                await store.apply(damaged)
        assert await store.threads() == []

    async def test_apply_refuses_a_running_thread(self, store: Store, peer: Store) -> None:
        await write(store, "t", "a")
        async with running(store, "t"):
            await _apply(peer, await records_of(store))
            await counter(peer).invoke(None, thread="t")
            with pytest.raises(ThreadConflictError, match="'t'"):
                await _apply(store, await records_of(peer))
        assert await notes_of(store, "t") == ["a", "1"]

    @pytest.mark.parametrize("arrived", [0, 1, 2])
    async def test_late_records_do_not_bring_back_a_deleted_thread(
        self, store: Store, peer: Store, arrived: int
    ) -> None:
        await write(peer, "t", "a", "b")
        records = await records_of(peer)
        await peer.delete("t")
        deletion = await records_of(peer)
        await _apply(store, [*records[:arrived], *deletion, *records, *deletion])
        assert await records_of(store) == deletion
        await write(peer, "t", "new")
        await _apply(store, [*await records_of(peer), *records, *deletion])
        assert await notes_of(store, "t") == ["new"]

    async def test_the_feed_of_a_thread_pruned_twice_applies_in_order(
        self, store: Store, peer: Store
    ) -> None:
        for notes in ("ab", "cd"):
            await write(peer, "t", *notes)
            await peer.prune("t")
        async for change in peer.changes():
            await store.apply(change)
        assert await contents(store) == await contents(peer)

    async def test_live_replication_keeps_up_with_a_run(self, store: Store, peer: Store) -> None:
        app = approval(peer, [])
        async for part in app.stream({}, thread="t", modes="checkpoints", subgraphs=False):
            if part.type == "checkpoints":
                await store.apply(part.data)
        assert await records_of(store) == await records_of(peer)
        copy, original = await approval(store, []).get_state("t"), await app.get_state("t")
        assert (copy.status, copy.interrupts) == ("waiting", original.interrupts)

    async def test_a_replica_takes_over_at_any_record(self, store: Store, peer: Store) -> None:
        await finish(approval(peer, []), "whole")
        length = len(await records_of(peer, "whole"))
        for cut in range(1, length + 1):
            thread = await peer.fork("whole", at=cut)
            records = await records_of(peer, thread)
            await _apply(store, records)
            ran: list[str] = []
            result = await finish(approval(store, ran), thread)
            assert result.state.notes == ["a", "b", "pay", "yes", "file"]
            # Each of these records holds one piece of work, which must not be done again.
            kinds = [record.kind for record in records]
            stored = kinds.count("result") + kinds.count("once") + (kinds.count("substep") == 2)
            assert len(ran) == len(set(ran)) == 4 - stored
