"""History, forking, rewinding, pruning and deleting."""

import pytest

from stepstream import GraphError, ResumeError, StoreError, ThreadConflictError
from stepstream.checkpoint import Store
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

_BULK = "x" * 10_000  # enough to bring on a snapshot


async def _checkpoints(store: Store, thread: str) -> list[int | None]:
    return [at.checkpoint_id async for at in counter(store).history(thread)]


async def _rows_in(store: Store, table: str) -> int:
    [(rows,)] = await store.read(lambda sql: sql.run(f"SELECT count(*) FROM stepstream_{table}"))
    return int(rows)


class UpkeepTests:
    """Threads can be forked, rewound, pruned and deleted."""

    async def test_history_gives_every_checkpoint_newest_first(self, store: Store) -> None:
        app = counter(store)
        await app.invoke({"left": 300}, thread="t", durability="async")
        notes = [str(number) for number in range(300, 0, -1)]
        history = [(at.checkpoint_id, at.state.notes) async for at in app.history("t")]
        assert history == [(taken + 1, notes[:taken]) for taken in range(300, -1, -1)]
        assert [at.checkpoint_id async for at in app.history("t", 100, 2)] == [99, 98]
        assert (await app.get_state("t", at=150)).state.notes == notes[:149]

    async def test_delete_leaves_only_a_marker(self, store: Store) -> None:
        await counter(store).invoke({}, thread="t", metadata={"user": "ann"})
        await write(store, "t", "a", "b")
        await store.prune("t")
        await write(store, "t", _BULK)
        assert await _rows_in(store, "snapshots") == 1
        assert await store.delete("t") is True
        assert [await _rows_in(store, table) for table in ("threads", "snapshots")] == [0, 0]
        [marker] = await records_of(store)
        assert (marker.thread, marker.kind) == ("t", "delete")
        assert (await counter(store).get_state("t")).status == "new"
        assert await _checkpoints(store, "t") == []
        assert await store.delete("t") is False

    async def test_a_deleted_id_starts_afresh(self, store: Store, rival: Store) -> None:
        await write(store, "kept", "k")
        await write(store, "t", "old")
        await rival.delete("t")
        await write(store, "t", "new")
        assert await notes_of(rival, "t") == ["new"]
        assert await notes_of(rival, "kept") == ["k"]

    async def test_prune_keeps_the_last_checkpoints(self, store: Store) -> None:
        await write(store, "t", "a", _BULK, "c", "d", "e")
        for keep, left in [(10**30, 5), (5, 5), (3, 3), (3, 3), (4, 3), (1, 1), (1, 1)]:
            await store.prune("t", keep=keep)
            assert await _checkpoints(store, "t") == [5, 4, 3, 2, 1][:left]
        with pytest.raises(ResumeError, match="no checkpoint 4"):
            await counter(store).get_state("t", at=4)
        await write(store, "t", "f")
        assert await notes_of(store, "t") == ["a", _BULK, "c", "d", "e", "f"]

    async def test_pruning_again_and_again_leaves_no_trail(self, store: Store) -> None:
        for note in "abcd":
            await write(store, "t", note)
            await store.prune("t")
        assert [record.kind for record in await records_of(store)] == ["base", "prune"]

    async def test_prune_keeps_work_in_progress(self, store: Store) -> None:
        ran: list[str] = []
        app = approval(store, ran)
        waiting = await app.invoke({}, thread="t", metadata={"user": "ann"})
        await app.update_state("t", {"left": 1})
        await store.prune("t")
        assert (await app.get_state("t")).interrupts == waiting.interrupts
        assert (await finish(app, "t")).state.notes == ["a", "b", "pay", "yes", "file"]
        assert sorted(ran) == ["a", "b", "file", "pay"]
        assert [info.metadata async for info in store.threads()] == [{"user": "ann"}]

    async def test_prune_refuses_what_makes_no_sense(self, store: Store) -> None:
        with pytest.raises(ResumeError, match="no thread 't'"):
            await store.prune("t")
        await write(store, "t", "a")
        with pytest.raises(GraphError, match="at least 1"):
            await store.prune("t", keep=0)

    async def test_history_that_is_pruned_under_its_reader_is_an_error(self, store: Store) -> None:
        await write(store, "t", "a", "b", "c")
        history = counter(store).history("t")
        await anext(history)
        await store.prune("t")
        with pytest.raises(StoreError, match="'t' was pruned"):
            await anext(history)

    async def test_a_fork_goes_its_own_way_and_outlives_its_source(self, store: Store) -> None:
        await write(store, "t", "a", _BULK, "c")
        assert await store.fork("t", at=2, to="fork") == "fork"
        await write(store, "fork", "x")
        assert await notes_of(store, "t") == ["a", _BULK, "c"]
        await store.prune("t")
        await store.delete("t")
        assert await notes_of(store, "fork") == ["a", _BULK, "x"]
        assert await _checkpoints(store, "fork") == [3, 2, 1]

    async def test_a_fork_of_a_pruned_thread_starts_at_its_base(self, store: Store) -> None:
        await write(store, "t", "a", "b", "c")
        await store.prune("t", keep=2)
        fork = await store.fork("t", at=2)
        await write(store, fork, "x")
        assert await notes_of(store, fork) == ["a", "b", "x"]
        assert await _checkpoints(store, fork) == [3, 2]

    async def test_a_rewind_keeps_both_branches_and_outlives_its_target(self, store: Store) -> None:
        app = counter(store)
        await write(store, "t", "a", _BULK, "c")
        await app.rewind("t", to=2)
        await write(store, "t", "x")
        links = [(at.checkpoint_id, at.parent_id) async for at in app.history("t")]
        assert links == [(5, 4), (4, 2), (3, 2), (2, 1), (1, None)]
        assert (await app.get_state("t", at=3)).state.notes == ["a", _BULK, "c"]
        await store.prune("t", keep=3)
        assert await notes_of(store, await store.fork("t")) == ["a", _BULK, "x"]
        with pytest.raises(ResumeError, match="no checkpoint 2"):
            await app.rewind("t", to=2)

    async def test_a_running_thread_cannot_be_rewound(self, store: Store, rival: Store) -> None:
        await write(store, "t", "a")
        async with running(store, "t"):
            for each in (store, rival):
                with pytest.raises(ThreadConflictError):
                    await counter(each).rewind("t", to=1)
        assert await notes_of(store, "t") == ["a", "1"]

    async def test_a_fork_has_the_metadata_of_its_checkpoint(self, store: Store) -> None:
        app = counter(store)
        first = await app.invoke({}, thread="t", metadata={"turn": 1})
        await app.invoke({}, thread="t", metadata={"turn": 2})
        await store.fork("t", at=first.checkpoint_id, to="early")
        await store.prune("t")
        await store.fork("t", to="pruned")
        turns = {info.thread: info.metadata["turn"] async for info in store.threads()}
        assert turns == {"t": 2, "early": 1, "pruned": 2}

    async def test_a_refused_fork_changes_nothing(self, store: Store) -> None:
        await write(store, "t", "a")
        await write(store, "taken", "b")
        before = await contents(store)
        for to in ("t", "taken"):
            with pytest.raises(ThreadConflictError, match="exists already"):
                await store.fork("t", to=to)
        with pytest.raises(ResumeError, match="no checkpoint 2"):
            await store.fork("t", at=2)
        with pytest.raises(ResumeError, match="no thread 'unknown'"):
            await store.fork("unknown")
        assert await contents(store) == before
