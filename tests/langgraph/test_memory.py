"""`Memory`, beside LangGraph's own `InMemoryStore`."""

import random
import time
from datetime import timedelta

import pytest
from hypothesis import Phase, given, settings, strategies as st
from langchain_core.embeddings import Embeddings
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from stepstream import GraphError, StoreError, open_store
from stepstream.checkpoint import new_key, replicate, rotate_keys
from stepstream.langgraph import Memory


class Scattered(Embeddings):
    """Gives each text a vector of its own, and another as a query."""

    def __init__(self):
        self.embedded = []

    def embed_documents(self, texts):
        self.embedded += texts
        return [self.embed_query(f"document {text}") for text in texts]

    def embed_query(self, text):
        numbers = random.Random(text)
        return [numbers.uniform(-1, 1) for _ in range(5)]


names = st.sampled_from(["a", "ab", "b", "é"])
namespaces = st.lists(names, min_size=1, max_size=3).map(tuple)
patterns = st.lists(names | st.just("*"), max_size=2).map(tuple)
numbers = st.sampled_from([-1, 0, 2, 2.5, 3])
kinds = st.sampled_from(["x", "y", None, ["x"]])
values = st.fixed_dictionaries(
    {"n": numbers}, optional={"kind": kinds, "home": st.fixed_dictionaries({"city": names})}
)
operators = st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"])
filters = st.fixed_dictionaries(
    {},
    optional={
        "n": numbers | st.dictionaries(operators, numbers, min_size=1, max_size=2),
        "kind": kinds | st.fixed_dictionaries({"$ne": kinds}),
        "home": st.fixed_dictionaries({"city": names}),
    },
)
indexes = st.sampled_from([None, False, ["title"], ["tags[*]", "absent"], ["{title}"]])
writes = st.tuples(namespaces, st.sampled_from("klm"), st.none() | values | values, indexes)
pages = st.fixed_dictionaries({"limit": st.integers(0, 4), "offset": st.integers(0, 2)})


def seen(items):
    return [
        (item.namespace, item.key, item.value, item.score and round(item.score, 3))
        for item in items
    ]


@settings(max_examples=40, derandomize=True, deadline=None, phases=[Phase.generate])
@given(st.lists(writes, min_size=4, max_size=14), patterns, patterns, filters, pages, st.data())
def test_it_answers_as_langgraphs_own_store_does(writes, prefix, suffix, filter, page, data):
    index = {"embed": Scattered(), "dims": 5, "fields": ["title", "tags[*]"]}
    store, latest = open_store(":memory:"), {}
    with store.sync:
        ours, theirs = Memory(store, index=index), InMemoryStore(index=index)
        for n, (namespace, key, value, fields) in enumerate(writes):
            value = value and {**value, "title": f"t{n}", "tags": [f"u{n}", f"v{n}"]}
            ours.batch([PutOp(namespace, key, value, fields)])
            if value is None:
                latest.pop((namespace, key), None)
            else:
                latest[namespace, key] = PutOp(namespace, key, value, fields)
        # Theirs keeps emptied namespaces and outdated vectors, so it gets only what stands.
        theirs.batch(sorted(latest.values(), key=lambda op: op.namespace))

        depth = data.draw(st.none() | st.integers(1, 3))
        for asked in ({"prefix": prefix, **page}, {"suffix": suffix, "max_depth": depth}):
            assert ours.list_namespaces(**asked) == theirs.list_namespaces(**asked)
        searches = [page, {"filter": filter}, {"query": "q", "limit": 20}]
        searches += [{"query": "r", "filter": filter, "limit": page["limit"]}]
        for under in ((), writes[0][0][:1]):
            for asked in searches:
                assert seen(ours.search(under, **asked)) == seen(theirs.search(under, **asked))
        everything = seen(ours.search((), query="q", limit=20))
        assert (
            seen(ours.search((), query="q", **page))
            == (everything[page["offset"] :][: page["limit"]])
        )
        for namespace, key, _, _ in writes:
            mine, other = ours.get(namespace, key), theirs.get(namespace, key)
            assert (mine and mine.value) == (other and other.value)


async def test_a_batch_reads_before_it_writes_and_embeds_once():
    model = Scattered()
    async with open_store(":memory:") as store:
        memory = Memory(store, index={"embed": model, "fields": ["text"]})
        puts = [PutOp(("n",), key, {"text": text}) for key, text in ("z1", "a2", "z3", "m2")]
        results = await memory.abatch([*puts, GetOp(("n",), "z"), SearchOp(("n",))])
        assert results == [None] * 5 + [[]]
        assert model.embedded == ["3", "2"]
        assert [item.key for item in await memory.asearch(("n",))] == ["z", "a", "m"]


async def test_a_read_puts_off_the_expiry_and_changes_nothing_else(where, monkeypatch):
    model, start, ahead = Scattered(), time.time_ns(), [0]
    monkeypatch.setattr(time, "time_ns", lambda: start + ahead[0] * 60 * 10**9)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    async with open_store(where) as store:
        index = {"embed": model, "fields": ["a", "b"]}
        memory = Memory(store, index=index, ttl={"default_ttl": 10})
        for key in ("read", "searched", "unread"):
            await memory.aput((key,), key, {"a": "one", "b": "two"})
        await memory.aput(("kept",), "kept", {}, ttl=None)
        [first] = await memory.asearch(("searched",), query="q")
        model.embedded.clear()
        for ahead[0] in (8, 16, 24):
            assert await memory.aget(("read",), "read")
            [again] = await memory.asearch(("searched",), query="q")
            assert again.dict() == first.dict()
            unread = await memory.aget(("unread",), "unread", refresh_ttl=False)
            assert (unread is None) == (ahead[0] > 10)
        assert model.embedded == []
        ahead[0] = 35
        assert [item.key for item in await memory.asearch(())] == ["kept"]


async def test_a_writer_whose_clock_ran_ahead_does_not_move_expiry(where, monkeypatch):
    start, ahead = time.time_ns(), [1000]
    monkeypatch.setattr(time, "time_ns", lambda: start + ahead[0] * 60 * 10**9)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    async with open_store(where) as store, open_store(":memory:") as replica:
        await store.memory.put(("early",), "early", 1)
        ahead[0] = 0
        await Memory(store).aput(("a",), "a", {"n": 1}, ttl=10)
        ahead[0] = 4
        await store.memory.update(("a",), "a", lambda value: {"n": 2})
        await replicate(store, replica)
        ahead[0] = 8
        for each in (store, replica):
            await Memory(each).aget(("a",), "a", refresh_ttl=True)
            item = await each.memory.get_item(("a",), "a")
            assert item.expires - time.time() == pytest.approx(600)


async def test_all_of_an_items_vectors_are_encrypted_and_replicated(where):
    index, old, new = {"embed": Scattered(), "fields": ["tags[*]"]}, new_key(), new_key()
    theirs, value = InMemoryStore(index=index), {"tags": list("abcdef")}
    theirs.put(("n",), "k", value)
    async with open_store(where, key=old) as store:
        await Memory(store, index=index).aput(("n",), "k", value, ttl=5)
    async with open_store(where, key=[new, old]) as store, open_store(":memory:") as replica:
        await rotate_keys(store)
        await Memory(store).aget(("n",), "k")
        await replicate(store, replica)
        for each in (store, replica):
            for query in "pqrs":
                found = await Memory(each, index=index).asearch((), query=query)
                assert seen(found) == seen(theirs.search((), query=query))


async def test_a_graph_shares_its_items_with_our_memory_and_users_have_their_own():
    def remember(state):
        get_store().put(("tastes",), "drink", {"name": state["messages"][-1].content})

    builder = StateGraph(MessagesState).add_node(remember).add_edge(START, "remember")
    async with open_store(":memory:", embed=Scattered().embed_documents) as store:
        memory = Memory(store)
        await builder.compile(store=memory.for_user("ada")).ainvoke({"messages": "tea"})
        assert await store.memory.for_user("ada").get(("tastes",), "drink") == {"name": "tea"}
        assert await memory.asearch(()) == await memory.for_user("bob").asearch(()) == []

        await store.memory.put(("notes",), "k", {"a": 1}, ttl=timedelta(days=1), text="cats")
        [found] = await memory.asearch(("notes",), query="cats")
        assert (found.value, found.score) == ({"a": 1}, pytest.approx(1))


def test_what_is_wrong_is_named():
    with pytest.raises(StoreError, match="open_store"):
        Memory("runs.db")
    store = open_store(":memory:")
    with store.sync:
        memory = Memory(store)
        with pytest.raises(InvalidNamespaceError, match="periods"):
            memory.batch([PutOp(("a.b",), "k", {})])
        with pytest.raises(GraphError, match="minutes above zero"):
            memory.put(("a",), "k", {}, ttl=-1)
        with pytest.raises(GraphError, match=r"no operator '\$like'"):
            memory.search((), filter={"a": {"$like": 1}})
        assert memory.search((), query="no index, so this is ignored") == []
