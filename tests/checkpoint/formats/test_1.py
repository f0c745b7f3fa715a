"""A store of format 1 opens whole, and its threads continue."""

import shutil
from pathlib import Path
from typing import TypedDict

import pydantic
import pytest

from stepstream import START, Resume, StateGraph, open_store
from stepstream.checkpoint import Record, replicate
from stepstream.checkpoint.format.snapshots import unseal
from tests.checkpoint.formats.make_1 import ESSAY, VALUES, edits, errand, notebook


@pytest.fixture(params=["the file", "a replica of it"])
async def store(request, tmp_path):
    path = shutil.copy(Path(__file__).with_name("1.db"), tmp_path)
    async with open_store(path) as original, open_store(":memory:") as replica:
        await replicate(original, replica)
        yield original if request.param == "the file" else replica


async def test_it_holds_every_thread_and_kind_of_record(store):
    assert {info.thread: (info.status, info.metadata) async for info in store.threads()} == {
        "types": ("completed", {"user": "ann"}),
        "ops": ("completed", {}),
        "snapshot": ("completed", {}),
        "odd \x00\ud800 id": ("completed", {}),
        "waiting": ("waiting", {}),
        "pruned": ("waiting", {}),
    }
    assert {change.record.kind async for change in store.changes()} | {"prune"} == {
        *("input", "step", "update", "enter", "substep", "result", "void", "interrupt"),
        *("answer", "once", "metadata", "base", "prune", "delete"),
    }


async def test_every_tagged_type_comes_back(store):
    found = (await notebook(store).get_state("types")).state.value
    assert found == VALUES
    assert list(map(repr, found)) == list(map(repr, VALUES))


async def test_every_op_is_folded(store):
    history = await notebook(store).history("ops")
    assert [at.state.value for at in reversed(history)] == list(edits())


async def test_its_snapshot_is_read(store):
    # A snapshot that cannot be read is passed over, so the state alone would not show it.
    [(body,)] = await store.read(lambda sql: sql.run("SELECT body FROM stepstream_snapshots"))
    assert unseal(body).root.values["log"][0] == ESSAY
    result = await notebook(store).invoke({"log": ["now"]}, thread="snapshot")
    assert result.state.log == [ESSAY, "after", "now"]


@pytest.mark.parametrize(("thread", "value"), [("waiting", None), ("pruned", "updated")])
async def test_a_waiting_thread_takes_its_answer(store, thread, value):
    app = errand(store, pay=lambda: "paid again")
    [question] = (await app.get_state(thread)).interrupts
    assert (question.key, question.value, question.namespace) == ("second", [1], ("review",))
    result = await app.invoke(Resume({question.id: "no"}), thread=thread)
    assert (result.status, result.state.value) == ("completed", value)
    assert result.state.log == ["a", "b", "prepared", "paid", "yes", "no"]


class Tags(pydantic.RootModel[list[str]]):
    pass


class Tagged(TypedDict):
    t: Tags


async def test_a_root_model_with_pydantics_hidden_names_among_its_fields_loads():
    body = (
        b"\x99\x90\x00\x81\xa1t\x92\x00\x84\xa1$\xad__main__.Tags\xa4root\x91\xa1a"
        b"\xb2__pydantic_extra__\xc0\xb4__pydantic_private__\xc0"
        b"\x91\x93\xa1a\xc0\xc0\xc0\x80\xc0\x90\xc0"
    )
    when, origin, digest = 1798790433.471879, "0441997a245c7a98", "1aed6255d898b7f6"
    graph = StateGraph(Tagged).add_node("a", lambda state: {"t": Tags([*state["t"].root, "b"])})
    async with open_store(":memory:") as store:
        await store.apply(Record("t", 1, "input", "paused", when, origin, digest, body))
        app = graph.add_edge(START, "a").compile(store=store)
        await app.invoke(None, thread="t")
        past = [vars(each.state["t"]) for each in await app.history("t")]
    assert past == [{"root": ["a", "b"]}, {"root": ["a"]}]
