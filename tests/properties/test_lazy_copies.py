"""A long list or dict copies its items as they are read, which must change no result."""

import copy
import dataclasses
import heapq
import json
import operator
import pickle
import random
from collections import defaultdict, deque
from contextlib import suppress
from typing import Annotated, Any, TypedDict

import anyio
import msgspec
import numpy as np
import pydantic
import pytest
import yaml
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from stepstream import UpdateError, open_store, to_json
from tests.engine.steps.kit import chain, final, returns, side_by_side
from tests.properties.harness import exactly, for_all

pytestmark = pytest.mark.slow

LENGTH = 70


class Model(pydantic.BaseModel):
    content: str
    tags: list[str] = []


class Revalidated(Model):
    @pydantic.model_validator(mode="after")
    def sort_tags(self):
        self.tags = sorted(self.tags)
        return self


@dataclasses.dataclass
class Plain:
    content: str
    tags: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(slots=True)
class Slotted:
    content: str
    tags: list[str] = dataclasses.field(default_factory=list)


class Structure(msgspec.Struct):
    content: str
    tags: list[str] = []


KINDS = [Model, Revalidated, Plain, Slotted, Structure, AIMessage]


class Holder(pydantic.BaseModel):
    items: list[Any] | dict[int, Any]


class Box(TypedDict, total=False):
    value: Any
    other: Any


def many(kind):
    return [kind(content=str(number)) for number in range(LENGTH)]


def extended_in_place(items):
    mine = same_list = []
    mine += items
    return same_list


READS = {
    "index": lambda items: [items[3], items[-1]],
    "slice": lambda items: items[3::2],
    "backwards slice": lambda items: items[40:2:-1],
    "unpacking": lambda items: (lambda *each: each)(*items),
    "a search from the end": lambda items: [next(m for m in reversed(items) if m.content == "3")],
    "adding": lambda items: items + [None],  # noqa: RUF005
    "adding twice": lambda items: (items + items)[LENGTH:],
    "being added": lambda items: ([None] + items)[1:],  # noqa: RUF005
    "+=": extended_in_place,
    "repeating": lambda items: 1 * items,
    "sorted": lambda items: sorted(items, key=lambda item: item.content),
    "its own copy": lambda items: items.copy(),
    "copy.copy": copy.copy,
    "its type": lambda items: type(items)(items),
    "sample": lambda items: random.Random(0).sample(items, 3),
    "tuple": tuple,
    "deque": deque,
}
DICT_READS = {
    "key": lambda items: [items[3]],
    "get": lambda items: [items.get(3)],
    "setdefault": lambda items: [items.setdefault(3)],
    "values": lambda items: list(items.values()),
    "items": lambda items: [item for _, item in items.items()],
    "unpacking": lambda items: {**items},
    "|": lambda items: items | {},
    "being or-ed": lambda items: {} | items,
    "its own copy": lambda items: items.copy(),
    "copy.copy": copy.copy,
    "dict": dict,
}
CASES = [
    *(pytest.param(list, read, id=name) for name, read in READS.items()),
    *(
        pytest.param(lambda items: dict(enumerate(items)), read, id=f"dict, {name}")
        for name, read in DICT_READS.items()
    ),
]


def contents(items):
    return [item.content for item in (items.values() if isinstance(items, dict) else items)]


async def run_beside_a_reader(change, given):
    """The stored value after `change`, which a sibling and the caller must not have seen."""
    before, is_done = contents(given), anyio.Event()

    async def write(state):
        try:
            return change(state["value"])
        finally:
            is_done.set()

    async def read(state):
        await is_done.wait()
        seen.append(contents(state["value"]))

    seen = []
    async with open_store(":memory:") as store:
        app = side_by_side(Box, write=write, read=read).compile(store=store, types=KINDS)
        try:
            result = await app.invoke({"value": given}, thread="t")
        finally:
            assert seen in ([], [before])
            assert contents(given) == before
        assert exactly(result.state) == exactly((await app.get_state("t")).state)
    return result.state["value"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("container", "read"), CASES)
async def test_however_an_item_is_read_it_is_the_tasks_own(container, read, kind):
    def change(items):
        read(items)[0].content = "changed"
        return {"value": items}

    expected = container(many(kind))
    change(expected)
    assert await run_beside_a_reader(change, container(many(kind))) == expected
    with pytest.raises(UpdateError, match="in place and did not return it"):
        await run_beside_a_reader(lambda items: change(items) and None, container(many(kind)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("container", [list, lambda items: dict(enumerate(items))])
@pytest.mark.parametrize("is_returned", [False, True])
async def test_a_change_through_code_in_c_is_stored_or_refused(container, kind, is_returned):
    def change(items):
        held = Holder(items=items).items
        with suppress(Exception):
            held[0].content = "changed"
        return {"value": held} if is_returned else None

    with suppress(UpdateError):
        assert contents(await run_beside_a_reader(change, container(many(kind))))[0] == "changed"


@pytest.mark.parametrize("kind", KINDS)
def test_other_code_sees_the_same_list(kind):
    def look(state):
        for shown in (state["value"], copy.deepcopy(state["value"])):
            assert (to_json(shown), repr(shown)) == (to_json(given), repr(given))
        assert pickle.loads(pickle.dumps(state["value"])) == given
        assert pydantic.TypeAdapter(list[Any]).validate_python(state["value"]) == given
        assert state["value"][5] is state["value"][5] is list(state["value"])[5]
        with pytest.raises(UpdateError, match="in place"):
            state["value"].append(None)

    given = many(kind)
    with pytest.raises(UpdateError, match="in place"):
        final(chain(Box, look=look), {"value": given})


class Digest(bytes):
    pass


@pytest.mark.parametrize("kind", [Model, Plain])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (1, True),
        (0.0, -0.0),
        ([{"a": 1}], [{"a": 1.0}]),
        ([[]], [()]),
        ({"a": 1, "b": 1}, {"b": 1, "a": 1}),
        ([np.float64(1)], [np.float64(1).tobytes()]),
        ([Digest(b"a")], [b"a"]),
        ({np.int64(1): 1}, {np.int64(1).tobytes(): 1}),
        ("a" * 5000, "a" * 4999 + "b"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_model_that_is_read_again_is_still_copied_and_compared_exactly(kind, old, new):
    def look(state):
        assert exactly(state["value"][0].tags) == exactly(old)

    def meddle(state):
        state["value"][0].tags = new

    given = kind(content="")
    given.tags = old
    with pytest.raises(UpdateError, match=r"'meddle' changed a \w+ in 'value'"):
        final(chain(Box, first=look, second=look, meddle=meddle), {"value": [given]})


@dataclasses.dataclass
class Measured:
    content: str
    size: int = dataclasses.field(init=False)  # so it comes last in the instance's dict
    author: str = "nobody"

    def __post_init__(self):
        self.size = len(self.content)


def test_a_dataclass_that_sets_its_fields_out_of_order_is_read_again_as_it_was():
    def look(state):
        seen.append(state["value"][-1])

    seen, given = [], many(Measured)
    final(chain(Box, first=look, second=look), {"value": given})
    assert seen == [given[-1], given[-1]]


def test_moving_a_value_to_another_attribute_is_a_change():
    def move(state):
        item = state["value"][0]
        item.labels = vars(item).pop("tags")

    with pytest.raises(UpdateError, match="'move' changed a Plain"):
        final(chain(Box, move=move), {"value": [Plain("a")]})


@pytest.mark.parametrize("read", [lambda items: items[0], lambda items: next(iter(items))])
def test_a_list_and_its_sum_hold_the_same_items_for_code_in_c(read):
    def change(state):
        items = state["value"]
        longer = items + [None]  # noqa: RUF005
        read(items).content = "changed"
        longer[-2].content = "changed too"
        assert longer[-2] in items
        return {"value": Holder(items=longer).items[:-1]}

    stored = contents(final(chain(Box, change=change), {"value": many(Model)})["value"])
    assert (stored[0], stored[-1]) == ("changed", "changed too")


def test_a_reducer_may_change_a_large_dict_of_models():
    def update(old, new):
        old.update(new)
        return old

    class State(TypedDict):
        items: Annotated[dict[int, Model], update]

    given, added = dict(enumerate(many(Model))), {LENGTH: Model(content="new")}
    result = final(chain(State, add=returns({"items": added})), {"items": given})
    assert result["items"] == given | added


def test_checking_a_long_list_adds_no_key_to_the_callers_dicts():
    class Row(TypedDict, total=False):
        tags: list[str]

    class State(TypedDict):
        rows: list[Row]

    rows = [defaultdict(list) for _ in range(LENGTH)]
    final(chain(State, a=returns(None)), {"rows": rows})
    assert not any(rows)


@pytest.mark.parametrize("kind", [Model, AIMessage])
def test_a_change_that_a_model_made_in_c_has_missed_is_refused(kind):
    def work(state):
        holder = Holder(items=state["value"])
        state["value"][0].content = "changed"
        return {"value": state["value"], "other": holder}

    with pytest.raises(UpdateError, match=r"lacks the change\. Give that code list\(value\)"):
        final(chain(Box, work=work), {"value": many(kind)})


@pytest.mark.parametrize("new", ["changed", True])
def test_a_dataclass_that_code_in_c_has_taken_is_the_tasks_own(new):
    def work(state, is_returned):
        holder = Holder(items=state["value"])
        holder.items[0].content = new
        return {"value": state["value"], "other": holder} if is_returned else None

    given = {"value": [Plain(content=1) for _ in range(LENGTH)]}
    state = final(chain(Box, work=lambda state: work(state, True)), given)
    assert state["value"][0].content is state["other"].items[0].content is new
    with pytest.raises(UpdateError, match="in place and did not return it"):
        final(chain(Box, work=lambda state: work(state, False)), given)


def test_a_step_copies_only_what_it_reads():
    copied = []

    class Counted(Model):
        def __del__(self):
            copied.append(self.content)

    class State(TypedDict):
        items: Annotated[list[Counted], lambda old, new: old + new]

    def add(state):
        return {"items": [Counted(content=state["items"][-1].content + "+")]}

    given = many(Counted)
    graph = chain(State, start=lambda _: copied.clear(), a=add, b=add, c=add)
    result = graph.compile().sync.invoke({"items": given})
    assert result.state["items"][-1].content == f"{LENGTH - 1}+++"
    assert "5" not in copied


@dataclasses.dataclass(order=True)
class Job:
    priority: int
    content: str = dataclasses.field(default="", compare=False)


def test_a_heap_inside_a_model_can_be_worked_on():
    def work(state):
        heapq.heappop(state["value"].items).content = "done"
        return state

    given = Holder(items=[Job(number) for number in range(LENGTH)])
    assert len(final(chain(Box, work=work), {"value": given})["value"].items) == LENGTH - 1


def test_a_long_list_in_a_result_can_be_dumped_and_copied():
    rows = [{"n": [number]} for number in range(LENGTH)]
    for use in (yaml.safe_dump, json.dumps, msgspec.json.encode, copy.copy):
        result = final(chain(Box, a=returns(None)), {"value": rows})["value"]
        assert exactly(use(result)) == exactly(use(rows))


def touch(item):
    if isinstance(item, dict):
        item["content"] += "!"
    elif item is not None:
        item.content += "!"


EDITS = st.one_of(
    st.sampled_from(["pop", "reverse", "clear"]).map(operator.methodcaller),
    st.builds(operator.methodcaller, st.just("insert"), st.integers(-80, 80), st.none()),
    st.builds(operator.methodcaller, st.sampled_from(["append", "remove"]), st.none()),
    st.builds(operator.methodcaller, st.just("__delitem__"), st.slices(LENGTH)),
    st.integers(-80, 80).map(lambda place: lambda items: touch(items[place])),
    st.slices(LENGTH).map(lambda places: lambda items: list(map(touch, items[places]))),
    st.just(lambda items: touch(items.pop())),
    st.just(lambda items: touch(next(reversed(items + [])))),  # noqa: RUF005
    st.just(lambda items: [touch(item) for item in items]),
)


@for_all(80, kind=st.sampled_from([*KINDS, dict]), edits=st.lists(EDITS, max_size=5))
async def test_a_long_list_in_a_result_behaves_as_a_plain_one(kind, edits):
    async with open_store(":memory:") as store:
        app = chain(Box, a=returns(None)).compile(store=store, types=KINDS)
        ours = (await app.invoke({"value": many(kind)}, thread="t")).state["value"]
        plain = many(kind)
        for edit in edits:
            for items in (ours, plain):
                with suppress(IndexError, ValueError, StopIteration):
                    edit(items)
        again = (await app.invoke({"other": ours}, thread="t")).state
    assert list(ours) == plain
    assert (list(again["value"]), list(again["other"])) == (many(kind), plain)
