"""A node's result is reused for the same code, user and input, and for nothing else."""

import functools
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, TypedDict

import anyio
import pytest

from stepstream import START, Cache, Command, GraphError, Resume, Send, StateGraph, open_store
from stepstream.checkpoint import new_key, rotate_keys
from stepstream.llm import Message, Messages
from stepstream.runs import Runs
from tests.checkpoint.conftest import where  # noqa: F401
from tests.servers import postgres_server, postgres_url  # noqa: F401

CACHE = Cache()


class State(TypedDict, total=False):
    given: Any
    made: Any


def one(node, store=None, cache=CACHE, **options):
    graph = StateGraph(State).add_node("node", node, cache=cache).add_edge(START, "node")
    return graph.compile(store=store, **options)


def draw(state):
    """Two results are equal only if one is a hit."""
    return {"made": os.urandom(8).hex()}


async def made(app, given=1, **options):
    return (await app.invoke({"given": given}, **options)).state.get("made")


@pytest.fixture
async def store():
    async with open_store(":memory:") as store:
        yield store


@pytest.mark.parametrize("has_store", [False, True])
async def test_only_the_same_input_hits(store, has_store):
    app = one(draw, store if has_store else None)
    inputs = [1, 1.0, True, "1", [1], (1,), {1}, {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    first = [await made(app, given) for given in inputs]
    assert len(set(first)) == len(inputs)
    assert [await made(app, given) for given in inputs] == first
    parts = app.stream({"given": 1}, modes="tasks")
    assert [(p.data.event, p.data.cached) async for p in parts] == [
        ("start", False),
        ("finish", True),
    ]


def closure(setting):
    return lambda state: {"made": (setting, draw(state))}


def with_setting(state, setting):
    return closure(setting)(state)


class Bound:
    def __init__(self, setting):
        self.settings = {"deep": [setting]}

    def method(self, state):
        return closure(self.settings["deep"][0])(state)


def decorated(setting):
    return functools.wraps(draw)(closure(setting))


def as_partial(setting):
    return functools.partial(with_setting, setting=setting)


def as_subgraph(setting):
    return one(closure(setting), cache=None)


@pytest.mark.parametrize(
    "factory", [closure, decorated, as_partial, as_subgraph, lambda s: Bound(s).method]
)
async def test_nodes_from_one_factory_share_only_if_their_settings_are_equal(store, factory):
    a, b, again = [await made(one(factory(setting), store)) for setting in "aba"]
    assert (a[0], b[0], again) == ("a", "b", a)


async def test_a_setting_that_changes_or_cannot_be_read_never_gives_a_wrong_hit(store, caplog):
    setting = "a"
    app = one(lambda state: {"made": setting}, store)
    assert await made(app) == "a"
    setting = "b"
    assert await made(app) == "b"
    options = {"model": "a"}
    app = one(lambda state: {"made": options["model"]}, store)
    assert await made(app) == "a"
    options["model"] = "b"
    assert await made(app) == "b"

    def reader(database):
        async def node(state):
            return {"made": database.execute("PRAGMA user_version").fetchone()[0]}

        return node

    for version in (1, 2):
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"PRAGMA user_version = {version}")
            assert await made(one(reader(database), store)) == version
    assert "holds a Connection" in caplog.text


PROGRAM = """
import os, re, pydantic
from stepstream import START, Cache, StateGraph, open_store
class State(pydantic.BaseModel):
    tags: set[str]
    made: str = ""
WORDS = re.compile("a+")
def helper(word):
    return word in {"x", "y", "z"} or WORDS.match(word) or VERSION
def node(state: State):
    helper("a")
    return {"made": os.urandom(8).hex()}
graph = StateGraph(State).add_node(node, cache=Cache()).add_edge(START, "node")
print(graph.compile(store=open_store("runs.db")).sync.invoke({"tags": set("abcdef")}).state.made)
"""


def test_processes_share_until_a_helper_changes(tmp_path):
    def run(seed, version):
        (tmp_path / "app.py").write_text(PROGRAM.replace("VERSION", version))
        env = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path, env=env)

    assert run("1", "1") == run("2", "1") != run("1", "2")


async def test_a_hit_has_the_commands_sends_and_new_message_ids():
    class Chat(TypedDict):
        messages: Messages
        seen: Annotated[list[str], lambda old, new: old + new]

    def reply(state):
        text = draw(state)["made"]
        return Command(update={"messages": [Message("assistant", text)]}, goto=Send("see", text))

    graph = StateGraph(Chat).add_node(reply, cache=Cache(key=lambda state: "same"))
    graph.add_node("see", lambda text: {"seen": [text]}).add_edge(START, "reply")
    app = graph.compile()
    state = (await app.invoke((await app.invoke({"messages": [], "seen": []})).state)).state
    assert [message.content for message in state["messages"]] == state["seen"]
    assert state["seen"] == [state["seen"][0]] * 2


async def test_questions_and_failures_are_not_cached(store):
    async def ask(state, rt):
        return {"made": await rt.interrupt("sure?")}

    app = one(ask, store)
    for answer in ("yes", "no"):
        [question] = (await app.invoke({}, thread=answer)).interrupts
        assert await app.invoke(Resume({question.id: answer}), thread=answer)
        assert (await app.get_state(answer)).state["made"] == answer

    def fail(state):
        raise ValueError

    inner = StateGraph(State).add_node(fail, on_failure=lambda state, error: draw(state))
    fallback = one(inner.add_edge(START, "fail").compile(), store)
    await made(fallback)
    await made(one(fail, store, around=lambda rt: suppress(ValueError)))
    assert await store.read(lambda sql: sql.run("SELECT id FROM stepstream_cache")) == []


@pytest.mark.parametrize("source", ["context", "thread", "memory"])
async def test_reading_beyond_the_input_needs_a_key(store, source):
    async def node(state, rt):
        if (value := getattr(rt, source)) and source == "memory":
            await value.get(("facts",), "pet")
        return draw(state)

    with pytest.raises(GraphError, match=f"has read its {source}"):
        await made(one(node, store))
    app = one(node, store, Cache(key=lambda state, rt: rt.context))
    assert await made(app, 1, context="a") == await made(app, 2, context="a")
    assert await made(app, 1, context="a") != await made(app, 1, context="b")
    with pytest.raises(GraphError, match="has read its context"):  # even if the inner one hits
        await made(one(app, store), context="a")


@pytest.mark.parametrize("shared", [False, True])
async def test_users_share_only_if_told_to_and_erasing_takes_their_results(where, shared):  # noqa: F811
    async with open_store(where) as store:
        async with Runs({"g": one(draw, cache=Cache(shared=shared))}, store) as runs:

            async def made_for(user):
                run = await runs.wait((await runs.start("g", {"given": 1}, user=user)).run)
                return (await runs.graph("g").get_state(run.thread)).state["made"]

            first = await made_for("ann")
            assert await made_for("ann") == first
            assert (await made_for("bob") == first) is shared
            assert (await store.erase("ann"))["cache"] == 1
            assert await made_for("ann") != first


@pytest.mark.parametrize("has_store", [False, True])
async def test_size_and_time_are_bounded(where, has_store):  # noqa: F811
    async with open_store(where) as store:
        app = one(draw, store if has_store else None, Cache(max_bytes=1000, ttl=None))
        first = [await made(app, number) for number in range(5)]
        assert await made(app, 4) == first[4]
        assert await made(app, 0) != first[0]
        brief = one(draw, store if has_store else None, Cache(ttl=timedelta(milliseconds=1)))
        result = await made(brief)
        await anyio.sleep(0.01)
        assert await made(brief) != result
        await anyio.sleep(0.01)
        await store.expire(timedelta(days=1))
        count = await store.read(lambda sql: sql.run("SELECT count(*) FROM stepstream_cache"))
        assert count[0][0] == (3 if has_store else 0)


@pytest.mark.slow
async def test_results_are_encrypted_and_a_rotation_drops_them(tmp_path):
    path, old, new = tmp_path / "runs.db", new_key(), new_key()
    async with open_store(path, key=old) as store:
        first = await made(one(draw, store))
        assert await made(one(draw, store)) == first
    assert first.encode() not in Path(path).read_bytes()
    async with open_store(path, key=[new, old]) as store:
        await rotate_keys(store)
        assert first != await made(one(draw, store)) == await made(one(draw, store))


def test_bad_options_show_good_ones():
    with pytest.raises(GraphError, match=r"timedelta\(days=30\)"):
        Cache(ttl=60)
    with pytest.raises(GraphError, match="lambda state"):
        Cache(key="query")
    with pytest.raises(GraphError, match="must be a Cache"):
        one(draw, cache=True)
    with pytest.raises(GraphError, match="returned None"):
        one(draw, cache=Cache(key=lambda state: None)).sync.invoke({})
