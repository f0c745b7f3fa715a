"""A thread has one writer."""

from collections.abc import Awaitable, Callable

import anyio
import pytest

from stepstream import Resume, ResumeError, ThreadConflictError
from stepstream.checkpoint import Store
from stepstream.testing.workload import (
    TIMEOUT_SECONDS,
    Gate,
    approval,
    counter,
    notes_of,
    records_of,
    running,
    write,
)


class WriterTests:
    """A thread has one writer at a time."""

    async def test_a_second_run_is_refused_before_any_node_runs(
        self, store: Store, rival: Store
    ) -> None:
        gate = Gate()
        gate.opened.set()
        async with running(store, "t"):
            for second in (store, rival):
                for given in ({"left": 1}, None):
                    with pytest.raises(ThreadConflictError, match="'t'"):
                        await counter(second).invoke(given, thread="t", context=gate)
        assert not gate.reached.is_set()
        assert await notes_of(rival, "t") == ["1"]

    async def test_other_threads_run_meanwhile(self, store: Store, rival: Store) -> None:
        async with running(store, "t"):
            await write(rival, "other", "a")
            assert await notes_of(store, "other") == ["a"]

    async def test_stores_take_turns_and_see_each_others_writes(
        self, store: Store, rival: Store
    ) -> None:
        for writer, note in zip([store, rival] * 2, "abcd", strict=True):
            await write(writer, "t", note)
        assert await notes_of(store, "t") == list("abcd")

    async def test_racing_runs_lose_no_update(self, store: Store, rival: Store) -> None:
        accepted = []

        async def contend(writer: Store, note: str) -> None:
            while note not in accepted:
                try:
                    await counter(writer).invoke({"notes": [note], "left": 1}, thread="t")
                    accepted.append(note)
                except ThreadConflictError:
                    await anyio.sleep(0.005)

        with anyio.fail_after(TIMEOUT_SECONDS):
            async with anyio.create_task_group() as group:
                for writer, note in zip([store, rival] * 3, "abcdef", strict=True):
                    group.start_soon(contend, writer, note)
        notes = await notes_of(store, "t")
        assert (sorted(notes[::2]), notes[1::2]) == (list("abcdef"), ["1"] * 6)

    async def test_a_double_answer_counts_once(self, store: Store, rival: Store) -> None:
        ran: list[str] = []
        [question] = (await approval(store, ran).invoke({}, thread="t")).interrupts
        accepted = []

        async def answer(writer: Store, text: str) -> None:
            try:
                await approval(writer, ran).invoke(Resume({question.id: text}), thread="t")
            except (ThreadConflictError, ResumeError):
                return
            accepted.append(text)

        async with anyio.create_task_group() as group:
            group.start_soon(answer, store, "yes")
            group.start_soon(answer, rival, "no")
        await answer(rival, "late")
        assert accepted in (["yes"], ["no"])
        assert await notes_of(store, "t") == ["a", "b", "pay", *accepted, "file"]
        assert sorted(ran) == ["a", "b", "file", "pay"]

    async def test_a_cancelled_run_frees_its_thread(self, store: Store, rival: Store) -> None:
        gate = Gate()
        async with counter(store).stream({"left": 2}, thread="t", context=gate):
            await gate.reached.wait()
        assert (await counter(rival).invoke(None, thread="t")).state.notes == ["2", "1"]

    async def test_a_writer_that_lost_its_claim_cannot_commit(
        self, store: Store, rival: Store
    ) -> None:
        if rival is store:
            pytest.skip("This database admits only one store.")
        gate = Gate()
        async with counter(store).stream({"left": 1}, thread="t", context=gate) as parts:
            await gate.reached.wait()
            await store.close()
            await write(rival, "t", "taken")
            log = await records_of(rival)
            gate.opened.set()
            assert (await anext(parts)).type == "error"
            with pytest.raises(ThreadConflictError, match="lost its claim on thread 't'"):
                await anext(parts)
        assert await records_of(rival) == log

    @pytest.mark.parametrize(
        "change",
        [
            pytest.param(lambda store: store.delete("t"), id="delete"),
            pytest.param(lambda store: store.prune("t"), id="prune"),
            pytest.param(lambda store: counter(store).update_state("t", {"left": 9}), id="update"),
        ],
    )
    async def test_a_running_thread_cannot_be_changed(
        self, store: Store, rival: Store, change: Callable[[Store], Awaitable[object]]
    ) -> None:
        await write(store, "t", "a", "b")
        async with running(store, "t"):
            log = await records_of(store)
            for changer in (store, rival):
                with pytest.raises(ThreadConflictError, match="'t'"):
                    await change(changer)
            assert await records_of(store) == log
        assert await notes_of(store, "t") == ["a", "b", "1"]
        await change(rival)
        assert await records_of(store) != log
