"""A node gets copies of only what its code can reach, and is isolated however it reaches that."""

import dataclasses
import functools
import gc
import heapq
from typing import Any, TypedDict

import pydantic
import pytest

from stepstream import END, START, StateGraph, UpdateError

LENGTH = 40


@dataclasses.dataclass
class Doc:
    title: str


class AsDict(TypedDict):
    docs: list[Doc]
    doc: Any
    note: Any


@dataclasses.dataclass
class AsObject:
    docs: list[Doc]
    doc: Any
    note: Any

    def first(self):
        return self.docs[0]


class Holder(pydantic.BaseModel):
    docs: list[Any]


FROM_A_DICT = [
    'doc = state["docs"][0]',
    'doc = state["docs"][:2][0]',
    'place = 0; doc = state["docs"][place]',
    'doc = state.get("docs")[0]',
    'doc = state.get("docs", [])[0]',
    'doc = state.get("absent", state["docs"])[0]',
    'suffix = "s"; doc = state.get("doc" + suffix)[0]',
    'doc = state["note"] or state["doc"]',
    'doc = [state["docs"][place] for place in range(2)][0]',
    'doc = next(state["docs"][0] for _ in "a")',
    'doc = (lambda: (lambda: state)())()["docs"][0]',
    '[lambda: state for state in "a"]; doc = dict(state)["docs"][0]',
    'doc = state["docs"][1] and Holder(docs=state["docs"]).docs[0]',
    'doc = heapq.nsmallest(1, state["docs"], key=id)[0]',
    "doc = Holder.model_validate(state).docs[0]",
    'doc = {**state}["docs"][0]',
    "doc = next(iter(state.values()))[0]",
    'doc = locals()["state"]["docs"][0]',
    'doc = eval("state")["docs"][0]',
    'state = [state]; doc = state[0]["docs"][0]',
    'other = 0; pair = other, state; doc = pair[1]["docs"][0]',
    'other = 0; pair = state, other; doc = pair[0]["docs"][0]',
    'class Inner: whole = state\n    doc = Inner.whole["docs"][0]',
    'match state:\n        case {"docs": [doc, *_]}: pass',
]
FROM_AN_OBJECT = [
    "doc = state.docs[0]",
    "doc = state.doc",
    "doc = state.first()",
    'doc = state.__dict__["docs"][0]',
    "doc = Holder(docs=state.docs).docs[0]",
]


def given(doc=Doc):
    return {"docs": [doc(f"doc {n}") for n in range(LENGTH)], "doc": doc("one"), "note": None}


def as_node(cls, function, **options):
    return StateGraph(cls).add_node("node", function, **options).add_edge(START, "node").compile()


def as_router(cls, function):
    graph = StateGraph(cls).add_node("node", lambda state: None).add_edge(START, "node")
    return graph.add_conditional_edges("node", function).compile()


@pytest.mark.parametrize(
    ("cls", "code"),
    [*((AsDict, code) for code in FROM_A_DICT), *((AsObject, code) for code in FROM_AN_OBJECT)],
)
@pytest.mark.parametrize(("build", "result"), [(as_node, None), (as_router, END)])
def test_a_change_is_found_however_the_model_was_reached(cls, code, build, result):
    names = {"Holder": Holder, "heapq": heapq}
    exec(f"def change(state):\n    {code}\n    doc.title = ''\n    return {result!r}", names)
    with pytest.raises(UpdateError, match="in place"):
        build(cls, names["change"]).sync.invoke(given())


def change(state):
    state["docs"][0].title = ""


def ignore(state):
    return None


@functools.wraps(ignore)
def wrapper(state):
    change(state)


class Changer:
    def __call__(self, state):
        state["docs"][0].title = ""


def fail(state):
    raise LookupError


async def meddle(call, proceed):
    change(call.input)
    return await proceed(call)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (wrapper, {}),
        (Changer(), {}),
        (Changer().__call__, {}),
        (lambda *args: change(*args), {}),
        (functools.partial(lambda _, state: change(state), 0), {}),
        (fail, {"on_failure": lambda state, error: change(state)}),
        (ignore, {"middleware": [meddle]}),
    ],
)
def test_and_whatever_stands_around_the_function(function, options):
    with pytest.raises(UpdateError, match="in place"):
        as_node(AsDict, function, **options).sync.invoke(given())


def test_and_after_its_code_has_been_reloaded():
    def node(state):
        return None

    app = as_node(AsDict, node)
    app.sync.invoke(given())
    node.__code__ = change.__code__
    with pytest.raises(UpdateError, match="in place"):
        app.sync.invoke(given())


@pytest.mark.parametrize(
    ("cls", "node", "copied"),
    [
        (AsDict, lambda state: {"note": state.get("note", [])}, set()),
        (AsDict, lambda state: {"note": state["docs"][-1].title}, {f"doc {LENGTH - 1}"}),
        (AsDict, lambda state: {"note": [state["doc"].title for _ in "a"]}, {"one"}),
        (AsObject, lambda state: {"note": state.docs[1].title}, {"doc 1"}),
    ],
)
def test_only_what_a_node_reads_is_copied(cls, node, copied):
    dropped = []

    class Counted(Doc):
        def __del__(self):
            dropped.append(self.title)

    def report(state):
        gc.collect()
        return {"note": set(dropped)}

    graph = StateGraph(cls).add_node("node", node).add_node(report)
    app = graph.add_edge(START, "node").add_edge("node", "report").compile()
    inputs = given(Counted)
    state = app.sync.invoke(inputs).state
    assert (state["note"] if cls is AsDict else state.note) == copied
