"""What every back end must do. Subclass these in a module that has its own `make_runs`."""

import time
from functools import partial

import anyio
import pytest
from msgspec.structs import asdict

from stepstream import ResumeError, ThreadConflictError
from stepstream.runs import OWNER, InputError, NotFoundError, RunContext, TooManyRunsError

from .kit import (
    check_chorus,
    checked,
    chorus,
    count,
    data,
    done,
    messages,
    play,
    read,
    together,
    until,
)

ALL = ["updates", "values", "messages"]


class Core:
    """The behaviour that depends on the database too."""

    async def test_a_reader_joins_from_any_seq_in_any_process(self, runs, make_runs):
        run = await play(runs, "a", "b", "c", modes=ALL)
        parts = await read(runs, run)
        assert done(parts) == messages(parts)[0] == ["a", "b", "c"]
        assert data(parts, "values")[-1] == {"todo": [], "done": ["a", "b", "c"], "secret": ""}
        for reader in (runs, await make_runs()):
            for after in range(-1, len(parts) + 2):
                assert await read(reader, run, after) == parts[after + 1 :]

    async def test_another_process_sees_parts_live(self, runs, make_runs, stage):
        run = await play(runs, "hold", "b", modes=ALL[::2])
        follower = await (await make_runs()).follow(run.run)
        events = await anext(follower)
        assert [part["data"]["text"] for part in checked(events)] == ["hold"]
        with anyio.move_on_after(0.01):  # a cancelled read loses nothing
            await anext(follower)
        stage.release("hold")
        events += [event async for more in follower for event in more]
        assert done(checked(events)) == ["hold", "b"]

    async def test_waiting_runs_take_their_turns_in_order(self, runs, make_runs, stage):
        both = [runs, await make_runs()]
        await play(runs, "hold", thread="t")
        queued = [await play(both[n % 2], str(n), thread="t", if_busy="wait") for n in range(5)]
        assert {(await runs.get(run.run)).status for run in queued} == {"queued"}
        assert (await runs.cancel(queued[2].run)).status == "cancelled"
        stage.release("hold")
        assert (await runs.wait(queued[-1].run)).status == "completed"
        assert stage.calls == ["hold", "0", "1", "3", "4"]

    async def test_of_runs_that_race_for_a_thread_one_is_accepted(self, runs, make_runs):
        starts = [partial(play, each, "hold", thread="t") for each in (runs, await make_runs())]
        results = await together(*starts * 3)
        assert sum(isinstance(result, ThreadConflictError) for result in results) == 5
        assert len(await runs.on_thread("t")) == 1

    async def test_replace_cancels_every_run_ahead(self, runs, make_runs, stage):
        first = await play(runs, "a", "hold", thread="t", modes=ALL)
        await stage.reached("hold")
        second = await play(runs, "never", thread="t", if_busy="wait")
        third = await play(await make_runs(), "b", thread="t", if_busy="replace", modes=ALL)
        assert data(await read(runs, third), "values")[-1]["done"] == ["a", "b"]
        assert messages(await read(runs, first)) == (["a"], ["hold"])
        assert [(await runs.get(run.run)).status for run in (first, second)] == ["cancelled"] * 2
        assert "never" not in stage.calls

    @pytest.mark.parametrize("thread", [None, "t"])
    async def test_requests_with_one_key_make_one_run(self, runs, make_runs, stage, thread):
        both = (runs, await make_runs())
        for key in "klm":
            starts = [partial(play, each, key, key=key, thread=thread) for each in both]
            results = await together(*starts * 2)
            assert len({(run.run, run.thread) for run in results}) == 1
            await runs.wait(results[0].run)
            assert (await starts[1]()).status == "completed"
        assert stage.calls == list("klm")

    @pytest.mark.parametrize("is_elsewhere", [False, True])
    async def test_a_run_is_cancelled_from_anywhere(self, runs, make_runs, stage, is_elsewhere):
        run = await play(runs, "a", "hold", modes=ALL)
        await stage.reached("hold")
        info = await (await make_runs() if is_elsewhere else runs).cancel(run.run)
        assert (info.status, info.next) == ("cancelled", ("act",))
        parts = await read(runs, run)
        assert (parts[-1]["type"], parts[-1]["reason"]) == ("interrupt", "cancelled")
        assert messages(parts) == (["a"], ["hold"])
        assert await runs.cancel(run.run) == info
        stage.release("hold")
        assert done(await read(runs, await runs.start("play", thread=run.thread))) == ["hold"]

    async def test_close_hands_runs_over_at_their_barrier(self, runs, make_runs, stage):
        run = await play(runs, "hold", "b", modes=ALL, thread="t")
        queued = await play(runs, "c", thread="t", if_busy="wait")
        await stage.reached("hold")
        async with anyio.create_task_group() as group:
            group.start_soon(runs.close)
            await anyio.wait_all_tasks_blocked()
            stage.release("hold")
        assert (await runs.get(run.run)).status == "running"
        assert stage.calls == ["hold"]
        await make_runs()
        parts = await read(runs, run)
        assert (done(parts), messages(parts)) == (["hold", "b"], (["hold", "b"], []))
        assert done(await read(runs, queued)) == ["c"]
        assert stage.calls == ["hold", "b", "c"]

    async def test_deleting_a_thread_takes_its_runs(self, runs):
        run, other = await play(runs, "a", key="k"), await play(runs, "b")
        await runs.wait(run.run)
        follower = await runs.follow(run.run)
        await runs.store.delete(run.thread)
        with pytest.raises(NotFoundError, match=run.run):
            await runs.get(run.run)
        assert done(await read(runs, other)) == ["b"]
        assert done(await read(runs, await play(runs, "c", key="k"))) == ["c"]
        del follower  # it held the end of the first run's journal all along

    async def test_ended_runs_are_pruned_and_their_threads_stay(self, runs, make_runs):
        ended, going = await play(runs, "a", thread="t"), await play(runs, "hold")
        await runs.wait(ended.run)
        await make_runs(keep=0)

        async def is_pruned():
            return not await runs.on_thread("t")

        await until(is_pruned)
        assert (await runs.graph("play").get_state("t")).state.done == ["a"]
        assert (await runs.get(going.run)).ended is None
        statement = "SELECT 1 FROM stepstream_parts WHERE run = ?"
        assert not await runs.store.read(lambda sql: sql.run(statement, ended.run))

    async def test_odd_text_stays_as_it_is(self, runs):
        odd = "a\x00\x1b0000'é\n"
        run = await play(runs, odd, thread=odd, user=odd, key=odd)
        assert done(await read(runs, run, user=odd)) == [odd]
        [info] = await runs.on_thread(odd, odd)
        assert (info.thread, info.user) == (odd, odd)
        with pytest.raises(NotFoundError):
            await runs.get(odd)


class Suite(Core):
    async def test_a_run_outlives_its_caller(self, runs, stage):
        before = time.time()
        with anyio.CancelScope() as scope:
            run = await play(runs, "hold", "b")
            scope.cancel()
        stage.release("hold")
        info = await runs.wait(run.run)
        assert info.status == "completed"
        assert before <= info.created <= info.ended
        state = await runs.graph("play").get_state(run.thread, at=info.checkpoint_id)
        assert state.state.done == ["hold", "b"]

    async def test_a_slow_reader_holds_back_only_itself(self, runs, stage):
        words = ["hold", *map(str, range(30))]
        run = await play(runs, *words, modes=ALL)
        slow = await runs.follow(run.run)
        events = await anext(slow)
        stage.release("hold")
        parts = await read(runs, run)
        assert done(parts) == words
        assert checked(events + [event async for more in slow for event in more]) == parts

    async def test_a_question_ends_the_run_and_another_answers_it(self, runs):
        run = await play(runs, "ask", thread="t")
        [part], info = await read(runs, run), await runs.wait(run.run)
        assert (info.status, list(info.interrupts)) == ("waiting", part["data"])
        with pytest.raises(ResumeError, match="waiting for an answer"):
            await play(runs, "a", thread="t")
        with pytest.raises(ResumeError, match="stale"):
            await runs.start("play", resume={"stale": 1}, thread="t")
        answer = await runs.start("play", resume={part["data"][0]["id"]: "Ada"}, thread="t")
        assert done(await read(runs, answer)) == ["Ada"]
        assert [each.run for each in await runs.on_thread("t")] == [answer.run, run.run]

    @pytest.mark.parametrize(("word", "kind"), [("fail", "ValueError"), ("exit", "SystemExit")])
    async def test_a_nodes_failure_fails_the_run(self, runs, stage, word, kind):
        run = await play(runs, word, modes="messages")
        parts, info = await read(runs, run), await runs.wait(run.run)
        assert parts[-1]["data"] == asdict(info.error)
        assert (info.status, info.error.kind, info.error.message) == ("failed", kind, "on purpose")
        assert (messages(parts), stage.calls) == (([], [word]), [word])

    async def test_a_queued_run_that_cannot_start_fails_and_frees_its_turn(self, runs, stage):
        await play(runs, "hold", "ask", thread="t")
        refused = await play(runs, "a", thread="t", if_busy="wait")
        last = await play(runs, "b", thread="t", if_busy="wait", abandon=True)
        stage.release("hold")
        assert [error["kind"] for error in data(await read(runs, refused), "error")] == [
            "ResumeError"
        ]
        assert done(await read(runs, last)) == ["b"]

    async def test_a_run_waits_for_a_plain_call_on_its_thread(self, runs, stage):
        async with anyio.create_task_group() as group:
            group.start_soon(partial(runs.graph("play").invoke, {"todo": ["hold"]}, thread="t"))
            await stage.reached("hold")
            with pytest.raises(ThreadConflictError):
                await play(runs, "a", thread="t")
            run = await play(runs, "b", thread="t", if_busy="wait")
            stage.release("hold")
        assert done(await read(runs, run)) == ["b"]

    async def test_a_key_belongs_to_one_request_of_one_user(self, runs):
        first = await play(runs, "a", key="k", user="ada")
        with pytest.raises(InputError, match="another request"):
            await play(runs, "b", key="k", user="ada")
        assert (await play(runs, "a", key="k", user="bob")).run != first.run

    async def test_users_reach_only_their_own(self, runs):
        run = await play(runs, "hold", thread="t", user="ada")
        for call in (runs.get, runs.follow, runs.wait, runs.cancel):
            with pytest.raises(NotFoundError):
                await call(run.run, user="bob")
        for if_busy in ("reject", "wait", "replace"):
            with pytest.raises(NotFoundError):
                await play(runs, "a", thread="t", user="bob", if_busy=if_busy)
        with pytest.raises(InputError, match="reserved"):
            await play(runs, "a", user="bob", metadata={OWNER: "ada"})
        await play(runs, "a", thread="t", if_busy="wait")
        assert await runs.on_thread("t", "bob") == []
        [info] = await runs.on_thread("t", "ada", limit=1)
        assert (info.run, info.ended) == (run.run, None)

    async def test_a_thread_can_be_kept_to_one_graph(self, make_runs, stage):
        runs = await make_runs(dict.fromkeys("ab", stage.graphs["play"]))

        def start(graph):
            options = {"thread": "t", "if_busy": "wait", "metadata": {"graph": graph}}
            return runs.start(graph, {"todo": ["hold"]}, **options)

        results = await together(partial(start, "a"), partial(start, "b"))
        refusal, run = sorted(results, key=lambda result: not isinstance(result, Exception))
        assert isinstance(refusal, ThreadConflictError)
        stage.release("hold")
        await runs.wait(run.run)
        with pytest.raises(ThreadConflictError, match="another graph"):
            await start("b" if run.graph == "a" else "a")

    async def test_runs_past_the_limit_are_refused(self, make_runs):
        runs = await make_runs(max_runs=2)
        first = await play(runs, "hold", key="k")
        await play(runs, "hold")
        with pytest.raises(TooManyRunsError, match="2 unfinished"):
            await play(runs, "a")
        assert (await play(runs, "hold", key="k")).run == first.run
        await runs.cancel(first.run)
        assert done(await read(runs, await play(runs, "a"))) == ["a"]

    async def test_a_user_leaves_room_for_others(self, make_runs):
        runs = await make_runs(max_runs=10, user_share=0.5)

        async def accepted(user):
            results = await together(*[partial(play, runs, "hold", user=user)] * 7)
            refusals = [result for result in results if isinstance(result, TooManyRunsError)]
            return len(results) - len(refusals)

        assert [await accepted(user) for user in ("ann", "bob", "ann", None)] == [5, 2, 0, 3]

    async def test_a_bad_request_starts_nothing(self, runs):
        for error, words, options in [
            (InputError, "secret", {"input": {"secret": "x"}}),
            (InputError, "todo", {"input": {"todo": 5}}),
            (InputError, "Did you mean 'todo'", {"input": {"tood": []}}),
            (InputError, "input must be", {"input": ["a"]}),
            (InputError, "resume must be", {"resume": "yes", "thread": "t"}),
            (InputError, "not both", {"input": {}, "resume": {}}),
            (InputError, "needs input", {}),
            (InputError, "Did you mean 'values'", {"input": {}, "modes": "value"}),
            (InputError, "if_busy", {"input": {}, "if_busy": "queue"}),
            (InputError, "must be text", {"input": {}, "thread": 7}),
            (InputError, "must be text", {"input": {}, "user": 7}),
            (NotFoundError, "no thread 't'", {"thread": "t"}),
        ]:
            with pytest.raises(error, match=words):
                await runs.start("play", **options)
        with pytest.raises(NotFoundError, match="Did you mean 'play'"):
            await runs.start("plya", {})
        assert await count(runs.store, "stepstream_runs") == 0

    async def test_a_step_past_its_grace_runs_again_with_a_new_context(self, make_runs, stage):
        runs = await make_runs(context=lambda run: ("first", run))
        run = await play(runs, "a", "hold", modes=ALL, user="ada", metadata={"plan": "pro"})
        await stage.reached("hold")
        await runs.close(grace=0)
        stage.release("hold")
        parts = await read(await make_runs(context=lambda run: ("second", run)), run)
        assert (done(parts), messages(parts)) == (["a", "hold"], (["a", "hold"], ["hold"]))
        told = RunContext("ada", run.thread, {"plan": "pro", OWNER: "ada"})
        assert parts[-1]["seq"] == len(parts) - 1  # only a crash leaves a gap
        assert stage.contexts == [("first", told), ("first", told), ("second", told)]

    async def test_hand_overs_inside_subgraphs_discard_nothing(self, make_runs):
        runs = await make_runs(chorus(0.001))
        run = await runs.start("chorus", {"left": 4}, modes=ALL)
        events = []
        async for more in await runs.follow(run.run):
            events += more
            await runs.close()
            await runs.open()
        assert check_chorus(checked(events), 4) == []

    async def test_a_run_that_nobody_has_can_be_cancelled(self, runs, stage):
        run = await play(runs, "hold", modes=ALL)
        await stage.reached("hold")
        await runs.close(grace=0)
        assert (await runs.cancel(run.run)).status == "cancelled"
        assert messages(await read(runs, run)) == ([], ["hold"])

    async def test_a_run_gives_way_if_its_thread_has_moved_on(self, runs, make_runs, stage):
        run = await play(runs, "hold", thread="t")
        await stage.reached("hold")
        await runs.close(grace=0)
        await runs.graph("play").invoke({"todo": ["other"]}, thread="t")
        info = await (await make_runs()).wait(run.run)
        assert (info.status, info.reason) == ("cancelled", "superseded")
