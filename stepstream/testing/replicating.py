"""`replicate` makes one store follow another. The store under test plays each part in turn."""

import random

import anyio
import pytest

from stepstream import StoreError
from stepstream.checkpoint import Progress, Store, open_store, replicate
from stepstream.testing.workload import (
    TIMEOUT_SECONDS,
    Pair,
    approval,
    contents,
    counter,
    finish,
    notes_of,
    write,
)


async def _catch_up(source: Store, target: Store) -> None:
    await replicate(source, target)
    assert await contents(target) == await contents(source)


async def _change_something(store: Store, dice: random.Random) -> None:
    thread, other = dice.sample("tuv", 2)
    action = dice.choice(["write", "write", "write", "prune", "prune", "fork", "delete", "rewind"])
    if action == "write" or await store.info(thread) is None:
        await write(store, thread, *(dice.choice(["a", "b", "x" * 5000]) for _ in range(2)))
    elif action == "prune":
        await store.prune(thread, keep=dice.randint(1, 3))
    elif action == "rewind":
        past = dice.choice(await counter(store).history(thread))
        assert past.checkpoint_id is not None
        await counter(store).rewind(thread, to=past.checkpoint_id)
    elif action == "fork":
        await store.delete(other)
        await store.fork(thread, to=other)
    else:
        await store.delete(thread)


class ReplicationTests:
    """`replicate` keeps two stores alike, whichever of them is under test."""

    async def test_replicate_goes_on_from_its_cursor(self, pair: Pair) -> None:
        await counter(pair.source).invoke({"left": 900}, thread="t", durability="exit")
        await counter(pair.source).invoke({"left": 198}, thread="u", durability="exit")
        assert await replicate(*pair) == 1100
        assert await replicate(*pair) == 0
        await write(pair.source, "t", "more")
        assert await replicate(*pair) == 1
        for thread in "tu":
            assert await notes_of(pair.target, thread) == await notes_of(pair.source, thread)

    async def test_a_waiting_thread_is_answered_on_the_replica(self, pair: Pair) -> None:
        ran: list[str] = []
        await approval(pair.source, ran).invoke({}, thread="t", metadata={"user": "ann"})
        await pair.source.prune("t")
        await _catch_up(*pair)
        await finish(approval(pair.target, ran), "t")
        assert sorted(ran) == ["a", "b", "file", "pay"]
        await _catch_up(pair.target, pair.source)

    async def test_followers_near_and_far_behind_agree(self, pair: Pair) -> None:
        """Through prunings, forks, deletions and ids that are used again."""
        source, target = pair
        dice = random.Random(0)
        async with open_store(":memory:") as second_hand, open_store(":memory:") as newcomer:
            for changes in [1] * 12 + [2, 3, 5, 8, 13]:
                for _ in range(changes):
                    await _change_something(source, dice)
                await _catch_up(source, target)
                if dice.random() < 0.3:
                    await _catch_up(target, second_hand)
            await _catch_up(target, second_hand)
            await _catch_up(source, newcomer)

    async def test_follow_waits_for_changes_and_reports_progress(self, pair: Pair) -> None:
        reports: list[Progress] = []
        with anyio.fail_after(TIMEOUT_SECONDS):
            async with anyio.create_task_group() as group:
                group.start_soon(replicate, *pair, True, reports.append)
                for taken, note in enumerate("ab", 1):
                    await write(pair.source, "t", note)
                    while not reports or (reports[-1].records, reports[-1].lag) != (taken, 0):
                        await anyio.sleep(0.005)
                group.cancel_scope.cancel()
        assert await notes_of(pair.target, "t") == ["a", "b"]
        assert await pair.source.changes(after=reports[-1].cursor) == []

    async def test_live_replication_and_replicate_work_together(self, pair: Pair) -> None:
        async for part in counter(pair.source).stream({"left": 3}, thread="t", modes="checkpoints"):
            if part.type == "checkpoints":
                await pair.target.apply(part.data)
        await pair.source.prune("t", keep=2)
        await write(pair.source, "t", "a")
        await _catch_up(*pair)

    async def test_a_copy_that_was_deleted_is_made_again(self, pair: Pair) -> None:
        await counter(pair.source).invoke({"left": 300}, thread="t", durability="exit")
        await pair.source.prune("t", keep=290)
        await replicate(*pair)
        await pair.target.delete("t")
        await write(pair.source, "t", "a")
        await _catch_up(*pair)

    async def test_a_thread_that_diverged_holds_up_no_other(self, pair: Pair) -> None:
        source, target = pair
        await write(source, "t", "a")
        await replicate(source, target)
        await write(target, "t", "mine", "more")
        await write(source, "t", "theirs")
        for note in "xy":
            await write(source, "other", note)
            with pytest.raises(StoreError, match=r"Record 2 of thread 't'.*diverged"):
                await replicate(source, target, follow=True)
        assert await notes_of(target, "other") == ["x", "y"]
        assert await notes_of(target, "t") == ["a", "mine", "more"]
        await target.delete("t")
        await _catch_up(source, target)

    async def test_a_thread_is_restored_from_its_replica(self, pair: Pair) -> None:
        source, target = pair
        await write(source, "t", "a", "b")
        await replicate(source, target)
        await source.delete("t")
        await replicate(target, source)
        await write(source, "t", "c")
        await _catch_up(source, target)
        assert await notes_of(target, "t") == ["a", "b", "c"]

    async def test_a_store_cannot_follow_itself(self, store: Store) -> None:
        with pytest.raises(StoreError, match="itself"):
            await replicate(store, store)
