"""`store.sync`: a store's calls in blocking form."""

import pytest

from stepstream import GraphError, ResumeError, StepstreamError, StoreError, open_store
from tests.engine.steps.kit import Notes, chain, says

graph = chain(Notes, a=says("a"), b=says("b"))


def use_every_call(folder):
    store, replica = open_store(folder / "runs.db"), open_store(folder / "replica.db")
    app = graph.compile(store=store).sync
    with store.sync as blocking, replica.sync:
        app.invoke({}, thread="t", metadata={"user": "ada"})
        assert blocking.fork("t", to="copy") == "copy"
        assert [info.thread for info in blocking.threads({"user": "ada"})] == ["copy", "t"]
        [newest] = blocking.threads(limit=1)
        assert list(blocking.threads(after=newest.cursor)) == [blocking.info("t")]
        blocking.prune("t", keep=1)
        assert len(list(app.history("t"))) == 1
        assert (blocking.delete("copy"), blocking.delete("copy")) == (True, False)
        for change in blocking.changes():
            replica.sync.apply(change)
        assert graph.compile(store=replica).sync.get_state("t").state.log == ["a", "b"]
        assert list(blocking.changes(after=change.cursor)) == []
        assert (blocking.read(lambda _: "read"), blocking.write(lambda _: 2)) == ("read", 2)


@pytest.mark.no_reloading
def test_every_call_works_in_a_script(tmp_path):
    use_every_call(tmp_path)


@pytest.mark.no_reloading
async def test_every_call_works_while_the_thread_runs_a_loop(tmp_path):
    use_every_call(tmp_path)


def test_a_listing_goes_on_over_its_pages():
    store = open_store(":memory:")
    with store.sync:
        graph.compile(store=store).sync.invoke({}, thread="0")
        for number in range(1, 300):
            store.sync.fork("0", to=str(number))
        assert [int(info.thread) for info in store.sync.threads()] == list(range(299, -1, -1))
        assert len(list(store.sync.threads(limit=290))) == 290
    with pytest.raises(StoreError, match="was closed"):
        store.sync.info("0")


def test_errors_are_those_of_the_async_calls():
    with open_store(":memory:").sync as store:
        with pytest.raises(ResumeError, match="'absent'"):
            store.prune("absent")
        with pytest.raises(GraphError, match="limit"):
            store.threads(limit=-1)


def test_a_plain_node_may_use_it_and_an_async_one_is_told_to_await():
    store = open_store(":memory:")

    def plain(_, rt):
        return {"log": [store.sync.info(rt.thread).thread]}

    async def awaiting(_, rt):
        return plain(_, rt)

    with store.sync:
        assert chain(Notes, a=plain).compile(store=store).sync.invoke({}, thread="t").state.log == [
            "t"
        ]
        with pytest.raises(StepstreamError, match=r"await store\.info"):
            chain(Notes, a=awaiting).compile(store=store).sync.invoke({})
