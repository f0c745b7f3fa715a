"""Promise 6: a change made in place reaches nobody else."""

import copy
import dataclasses
import functools
import json
import operator
import pickle
from collections import Counter, OrderedDict, deque
from contextvars import ContextVar
from typing import Annotated, Any, TypedDict

import anyio
import msgspec
import pytest
import yaml

from stepstream import START, Command, Retry, Send, StateGraph, UpdateError
from tests.engine.steps.kit import (
    Notes,
    assign,
    chain,
    collect,
    fields,
    final,
    returns,
    side_by_side,
)


class Box(TypedDict):
    value: Any


def as_a_node_sees(value):
    seen = []
    final(chain(Box, a=lambda state: seen.append(state["value"])), {"value": value})
    return seen[0]


CHANGES = [
    *(([2, 1], name) for name in ["clear", "pop", "reverse", "sort"]),
    *(([2, 1], name, 1) for name in ["append", "remove", "__delitem__"]),
    *(([2, 1], name, [3]) for name in ["extend", "__iadd__"]),
    *(([2, 1], name, 0, 3) for name in ["insert", "__setitem__"]),
    ([2, 1], "__imul__", 2),
    *(({1: 2}, name) for name in ["clear", "popitem"]),
    *(({1: 2}, name, 1) for name in ["pop", "__delitem__"]),
    *(({1: 2}, name, {3: 4}) for name in ["update", "__ior__"]),
    *(({1: 2}, "__setitem__", 1, value) for value in (3, 2.0)),
    ({1: 2}, "setdefault", 3),
    *(({1}, name) for name in ["clear", "pop"]),
    *(({1}, name, 1) for name in ["discard", "remove"]),
    ({1}, "add", 2),
    *(({1, 3}, name, {1, 2}) for name in dir(set) if name.endswith("update")),
    *(({1, 3}, name, {1, 2}) for name in ["__ior__", "__iand__", "__isub__", "__ixor__"]),
]


@pytest.mark.parametrize("change", CHANGES, ids=lambda c: f"{type(c[0]).__name__}.{c[1]}")
def test_changing_a_container_raises_and_says_what_to_return(change):
    plain, method, *args = change
    frozen = as_a_node_sees(plain)
    with pytest.raises(UpdateError, match=r"in place. Return an update instead, such as \{"):
        getattr(frozen, method)(*args)
    assert frozen == plain


def test_containers_are_frozen_at_any_depth_in_any_kind_of_state(kind):
    @kind
    class State:
        table: dict[str, tuple[list[int]]]

    graph = chain(State, a=lambda state: fields(state)["table"]["k"][0].append(1))
    with pytest.raises(UpdateError, match="in place"):
        final(graph, {"table": {"k": ([],)}})


def test_a_default_is_frozen_too():
    with pytest.raises(UpdateError, match="in place"):
        final(chain(Notes, a=lambda state: state.log.append("x")))


@pytest.mark.parametrize("plain", [[1, [2]], {"k": {"j": 1}}, {1}, set()], ids=repr)
def test_frozen_containers_pass_for_plain_ones(plain):
    frozen = as_a_node_sees(plain)
    assert frozen == plain
    assert isinstance(frozen, type(plain))
    assert (repr(frozen), f"{frozen}") == (repr(plain), f"{plain}")
    assert yaml.safe_dump(frozen) == yaml.safe_dump(plain)
    assert msgspec.json.encode(frozen) == msgspec.json.encode(plain)
    assert json.dumps(frozen, default=list) == json.dumps(plain, default=list)


@pytest.mark.parametrize("plain", [[1], {"k": 1}, {1}], ids=repr)
def test_copying_or_pickling_gives_a_plain_container(plain):
    frozen = as_a_node_sees(plain)
    unpickled = pickle.loads(pickle.dumps(frozen))
    for copied in (frozen.copy(), copy.copy(frozen), copy.deepcopy(frozen), unpickled):
        assert (copied, type(copied) is type(plain)) == (plain, True)


def test_a_custom_reducer_may_change_its_plain_shallow_copy():
    def extend(old, new):
        assert type(old) is list
        old.extend(new)
        return old

    class State(TypedDict):
        items: Annotated[list[int], extend]

    app = chain(State, a=returns({"items": [2]}), b=returns({"items": [3]})).compile()
    parts = list(app.sync.stream({"items": [1]}, modes="values"))
    assert [part.data["items"] for part in parts] == [[1], [1, 2], [1, 2, 3]]


async def test_the_results_state_is_plain_and_reaches_no_checkpoint(kind, store):
    @kind
    class State:
        table: dict[str, list[int]]

    app = chain(State, a=returns({"table": {"k": [1]}})).compile(store=store)
    result = await app.invoke({"table": {}}, thread="t")
    fields(result.state)["table"]["k"].append(2)
    assert fields((await app.get_state("t")).state) == {"table": {"k": [1]}}


def test_the_callers_input_is_neither_changed_nor_frozen(mutable_model):
    @mutable_model
    class Cart:
        items: list[str]

    def shop(state):
        state["value"][0].items.append("tea")
        return {"value": state["value"]}

    given = {"value": [Cart(items=[])]}
    assert final(chain(Box, shop=shop), given) == {"value": [Cart(items=["tea"])]}
    assert given == {"value": [Cart(items=[])]}
    assert type(given["value"]) is type(given["value"][0].items) is list


def test_a_node_cannot_change_what_it_has_returned():
    kept = {"items": [1], "notes": Notes()}

    def meddle(_):
        kept["items"].append(2)
        kept["notes"].n = 2

    graph = chain(Box, a=returns({"value": kept}), b=meddle)
    assert final(graph) == {"value": {"items": [1], "notes": Notes()}}


def test_each_task_has_its_own_state_object(kind):
    @kind
    class State:
        n: int
        seen: int

    async def change(state):
        return assign(state, n=2)

    async def look(state):
        return {"seen": fields(state)["n"]}

    assert final(side_by_side(State, a=change, b=look), {"n": 1, "seen": 0}) == {"n": 2, "seen": 1}


async def test_a_change_reaches_no_sibling_retry_earlier_part_or_checkpoint(mutable_model, store):
    @mutable_model
    class Cart:
        items: list[str]

    class State(TypedDict):
        cart: Cart

    seen, changed = [], anyio.Event()

    async def shop(state, rt):
        seen.append(list(state["cart"].items))
        state["cart"].items.append("tea")
        changed.set()
        if rt.attempt == 1:
            raise ConnectionError
        return {"cart": state["cart"]}

    async def sibling(state):
        await changed.wait()
        seen.append(list(state["cart"].items))

    graph = side_by_side(State, shop=shop, sibling=sibling)
    app = graph.compile(store=store, retry=Retry(delay=0))
    parts = await collect(app.stream({"cart": Cart(items=[])}, modes="values", thread="t"))
    assert seen == [[], [], []]
    assert [part.data["cart"].items for part in parts] == [[], ["tea"]]
    assert [at.state["cart"].items for at in await app.history("t")] == [["tea"], []]


def test_a_reader_that_changes_a_part_does_not_change_the_run():
    app = chain(Box, a=returns({"value": Notes()}), b=returns(None)).compile()
    with app.sync.stream({"value": Notes()}, modes=["values", "updates"]) as parts:
        for part in parts:
            shown = part.data if part.type == "values" else part.data[part.node]
            shown.get("value", Notes()).n = 9
            shown["value"] = None
    assert parts.result.state == {"value": Notes()}


def test_a_router_cannot_change_the_state():
    def router(state):
        state["value"].n = 9
        return []

    graph, given = chain(Box, a=returns(None)).add_conditional_edges("a", router), Notes()
    with pytest.raises(UpdateError, match="a router cannot write"):
        final(graph, {"value": given})
    assert given == Notes()


def test_tasks_that_were_sent_one_model_each_get_a_copy():
    async def count(notes):
        notes.n += 1
        return {"counted": [notes]}

    class State(TypedDict):
        counted: Annotated[list[Notes], operator.add]

    graph = StateGraph(State).add_node(count)
    graph.add_conditional_edges(START, lambda _: [Send("count", Notes())] * 2)
    assert [notes.n for notes in final(graph)["counted"]] == [1, 1]


def test_a_frozen_model_is_shared(frozen_model):
    @frozen_model
    class Point:
        x: int

    point = Point(x=1)
    assert as_a_node_sees(point) is point


def test_a_list_inside_a_frozen_model_is_frozen(frozen_model):
    @frozen_model
    class Cart:
        items: list[str]

    cart = as_a_node_sees(Cart(items=["tea"]))
    assert cart == Cart(items=["tea"])
    with pytest.raises(UpdateError, match="in place"):
        cart.items.append("milk")


def test_changing_a_model_without_returning_it_is_an_error(mutable_model):
    @mutable_model
    class Cart:
        items: list[str]

    graph = chain(Box, a=lambda state: state["value"]["k"][0].items.append("tea"))
    with pytest.raises(UpdateError, match="Node 'a' changed a Cart in 'value' in place"):
        final(graph, {"value": {"k": [Cart(items=[])]}})


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: Counter("a"), operator.methodcaller("update", "a")),
        (lambda: OrderedDict(a=1, b=2), operator.methodcaller("move_to_end", "a")),
        (lambda: deque([1], maxlen=1), operator.methodcaller("append", 2)),
    ],
    ids=["Counter", "OrderedDict", "deque"],
)
def test_other_collections_are_copied_and_a_change_must_be_returned(make, change):
    def change_and_return(state):
        change(state["value"])
        return state

    given, expected = make(), make()
    change(expected)
    assert repr(final(chain(Box, a=change_and_return), {"value": given})["value"]) == repr(expected)
    with pytest.raises(UpdateError, match=f"changed a {type(given).__name__} in 'value'"):
        final(chain(Box, a=lambda state: change(state["value"])), {"value": given})
    assert given == make()


def test_a_changed_model_may_be_passed_on_in_a_send():
    graph = chain(Box, a=lambda s: Command(goto=Send("b", assign(s["value"], n=7))))
    graph.add_node("b", lambda notes: {"value": notes.n})
    assert final(graph, {"value": Notes()}) == {"value": 7}


def test_reading_a_cached_property_is_no_change():
    @dataclasses.dataclass
    class Text:
        body: str

        @functools.cached_property
        def words(self):
            return self.body.split()

    seen = []
    final(chain(Box, a=lambda state: seen.extend(state["value"].words)), {"value": Text("a b")})
    assert seen == ["a", "b"]


def test_any_other_object_passes_by_reference():
    class DataFrame:
        def __eq__(self, other):
            raise ValueError("The truth value of a DataFrame is ambiguous.")

    frame = DataFrame()
    assert as_a_node_sees([frame])[0] is frame
    assert final(chain(Box, a=lambda state: state), {"value": frame})["value"] is frame


@pytest.mark.parametrize("shape", [chain, side_by_side])
@pytest.mark.parametrize("streamed", [False, True], ids=["invoke", "stream"])
async def test_context_variables_flow_into_tasks_and_never_between_them(shape, streamed):
    user, seen = ContextVar("user"), []

    def plain(_):
        seen.append(user.get())
        user.set("a node")

    async def instant(state):
        plain(state)

    async def waiting(state):
        plain(state)
        await anyio.lowlevel.checkpoint()
        assert user.get() == "a node"

    user.set("the caller")
    inner = shape(Notes, a=instant, b=instant).compile()
    app = shape(Notes, a=instant, b=waiting, c=plain, d=inner, e=waiting, f=plain).compile()
    await (collect(app.stream({})) if streamed else app.invoke({}))
    assert [*seen, user.get()] == ["the caller"] * 8
