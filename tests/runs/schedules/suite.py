"""What schedules promise on every store and back end. Subclass `Timely` beside a `make_runs`."""

from functools import partial

from stepstream.runs import Runs
from tests.runs.kit import count, play, together
from tests.runs.schedules.kit import ended, hourly, once


class Timely:
    async def test_each_due_time_starts_one_run_among_several_servers(
        self, make_runs, stage, clock
    ):
        servers = [await make_runs(context=lambda run: run.user) for _ in range(3)]
        made = await together(*(partial(hourly, each, "a", user="ada") for each in servers))
        assert [schedule.next_run for schedule in made] == [clock.now + 3600] * 3
        threads = []
        for _ in range(3):
            clock.advance(hours=1)
            schedule = await ended(servers[0], clock.now)
            assert (schedule.last_run.status, schedule.next_run) == ("completed", clock.now + 3600)
            threads.insert(0, schedule.last_run.thread)
        await clock.looked_at()
        assert (stage.calls, stage.contexts) == (["a"] * 3, ["ada"] * 3)
        labels = {"schedule": "job", "graph": "play", "owner": "ada"}
        assert [info.thread for info in await servers[0].store.threads(labels)] == threads
        assert await count(servers[0].store, "stepstream_runs") == 3

    async def test_one_run_makes_up_for_downtime_though_the_schedule_is_declared_again(
        self, make_runs, stage, clock
    ):
        before = await make_runs()
        first = (await hourly(before, "old")).next_run
        await before.close()
        clock.advance(hours=100, minutes=30)
        assert (await hourly(before, "new")).next_run == first
        schedule = await ended(await make_runs(), first)
        await clock.looked_at()
        assert (stage.calls, schedule.next_run) == (["new"], clock.now + 1800)

    async def test_a_run_that_is_still_going_is_not_overlapped(self, runs, stage, clock):
        await hourly(runs, "hold")
        clock.advance(hours=1)
        await stage.reached("hold")
        clock.advance(hours=3)
        await clock.looked_at()
        [held] = await runs.schedules()
        assert (held.last_run.status, held.error, stage.calls) == ("running", None, ["hold"])
        stage.release("hold")
        schedule = await ended(runs, held.next_run)
        assert (stage.calls, schedule.next_run) == (["hold"] * 2, clock.now + 3600)

    async def test_a_question_on_its_thread_is_not_dropped(self, runs, stage, clock, caplog):
        asking = await runs.wait((await play(runs, "ask", thread="t")).run)
        due = (await hourly(runs, "a", thread="t")).next_run
        for _ in range(2):
            clock.advance(hours=1)
            await once(runs, lambda schedule: schedule.error)
            await clock.looked_at()
        [refused] = await runs.schedules()
        assert refused.error.message == "Thread 't' is waiting for an answer."
        assert (refused.next_run, caplog.text.count("cannot start its run")) == (due, 1)
        answer = await runs.start("play", resume={asking.interrupts[0]["id"]: "Ada"}, thread="t")
        await runs.wait(answer.run)
        clock.advance(minutes=5)
        assert (await ended(runs, due)).error is None
        assert (await runs.graph("play").get_state("t")).state.done == ["Ada", "a"]

    async def test_a_server_that_lacks_the_graph_leaves_it_to_others(self, make_runs, stage, clock):
        other = await make_runs()
        await other.close()
        due = (await hourly(other, "a")).next_run
        async with Runs({"other": stage.graphs["play"]}, other.store) as stranger:
            clock.advance(minutes=62)
            await clock.looked_at()
            [left] = await stranger.schedules()
            assert "No process that serves the graph 'play'" in left.error.message
            assert (await ended(await make_runs(), due)).error is None
        assert stage.calls == ["a"]
