"""Whatever is done to the state, every checkpoint reads back exactly.

A record holds only what changed, so a fault in finding that would give a wrong state. Here a script
of edits runs twice: as a graph on a store, and as a plain loop over plain values.
"""

import operator
from collections import deque
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import pytest
from hypothesis import strategies as st

from stepstream import START, Overwrite, Resume, Send, StateGraph, keep_last, open_store

from .edits import Edit, children, edits
from .harness import exactly, for_all, store_path
from .values import TYPES, FrozenStruct, MutableData, confusable

pytestmark = pytest.mark.slow


def upsert(rows, changed):
    """A reducer that works in place, as it may. A row's id is its class."""
    for row in changed:
        ids = [type(old) for old in rows]
        at = ids.index(type(row)) if type(row) in ids else len(rows)
        rows[at : at + 1] = [row]
    return rows


def keep_both(old, new):
    return {"latest": new, "before": old.get("latest")}


class State(TypedDict):
    doc: Any
    draft: Any
    log: Annotated[list[Any], operator.add]
    window: Annotated[list[Any], keep_last(4)]
    rows: Annotated[list[Any], upsert]
    table: Annotated[dict[Any, Any], operator.or_]
    pair: Annotated[dict[Any, Any], keep_both]
    text: Annotated[str, operator.add]


REDUCERS = {
    "log": operator.add,
    "window": lambda old, new: (old + new)[-4:],
    "rows": lambda old, new: upsert(list(old), new),
    "table": operator.or_,
    "pair": keep_both,
    "text": operator.add,
}
FIELDS = list(State.__annotations__)


def start(doc):
    return {
        "doc": doc,
        "draft": [{"id": n, "text": f"message number {n}"} for n in range(3)],
        "log": [1, "a longer text", FrozenStruct([1]), 1],
        "window": [[0], [1], [2]],
        "rows": [MutableData({1}, "a longer text"), {"id": 1}],
        "table": {"a": "a longer text", "b": [1, 0], "c": {"a": {1, 2}}},
        "pair": {"latest": None, "before": None},
        "text": "a longer text",
    }


def size(value):
    if isinstance(value, str | bytes):
        return 1 + len(value) // 20
    return 1 + sum(map(size, children(value)))


@dataclass(frozen=True)
class Write:
    """A task that edits the field `source`, and writes the result to `field`."""

    field: str
    source: str | None
    edit: Edit
    overwrites: bool
    is_sent: bool
    asks: bool

    def argument(self, state):
        value = self.edit(state[self.source or self.field])
        return value if size(value) < 300 else self.edit.new

    def update(self, value):
        if self.field in ("table", "pair"):
            value = dict(value) if isinstance(value, dict) else {self.edit.key: value}
        elif self.field == "text":
            value = value[:300] if isinstance(value, str) else " and so on"
        elif self.field in REDUCERS:
            value = list(value) if isinstance(value, list) else [value]
        return {self.field: Overwrite(value) if self.overwrites else value}


@dataclass(frozen=True)
class Subgraph:
    """A task that runs `script`. If it is sent, its argument is an edited `doc`."""

    script: list[list[Any]]
    edit: Edit
    is_sent: bool

    def argument(self, state):
        return {"doc": self.edit(state["doc"])}


def scripts(most, depth, may_replace=True):
    """Steps of parallel tasks. Only the first task of a step may replace a field's value."""

    def tasks(may_replace):
        write = st.builds(
            Write,
            field=st.sampled_from(["doc", "draft", *FIELDS] if may_replace else list(REDUCERS)),
            source=st.none() | st.sampled_from(FIELDS),
            edit=edits,
            overwrites=st.booleans() if may_replace else st.just(False),
            is_sent=st.booleans(),
            asks=st.sampled_from([False] * 7 + [True]),
        )
        if not depth:
            return write
        subgraph = st.builds(Subgraph, scripts(3, depth - 1, may_replace), edits, st.booleans())
        return st.integers(0, 5).flatmap(lambda roll: subgraph if roll == 5 else write)

    others = st.just([]) | st.lists(tasks(False), max_size=2)
    step = st.builds(lambda first, rest: [first, *rest], tasks(may_replace), others)
    return st.lists(step, min_size=1, max_size=most)


def by_hand(script, state):
    """The state at each checkpoint, and all the writes in order."""
    states, all_writes = [state], []
    for step in script:
        writes = []
        for task in sorted(step, key=lambda task: task.is_sent):
            if isinstance(task, Write):
                writes += task.update(task.argument(state)).items()
            else:
                writes += by_hand(
                    task.script, state | (task.argument(state) if task.is_sent else {})
                )[1]
        state = dict(state)
        for field, value in writes:
            if isinstance(value, Overwrite):
                state[field] = value.value
            else:
                state[field] = REDUCERS[field](state[field], value) if field in REDUCERS else value
        states.append(state)
        all_writes += writes
    return states, all_writes


def as_graph(script):
    """The first task of each step has a router that starts the next step."""
    graph = StateGraph(State)

    def starter(number):
        step = script[number] if number < len(script) else []
        return lambda state: [
            Send(f"{number}.{i}", task.argument(state)) if task.is_sent else f"{number}.{i}"
            for i, task in enumerate(step)
        ]

    graph.add_conditional_edges(START, starter(0))
    for number, step in enumerate(script):
        for i, task in enumerate(step):
            is_write = isinstance(task, Write)
            graph.add_node(f"{number}.{i}", as_node(task) if is_write else as_graph(task.script))
        graph.add_conditional_edges(f"{number}.0", starter(number + 1))
    return graph.compile(types=TYPES)


def as_node(write):
    async def node(given, rt):
        if write.asks:
            await rt.interrupt("go on?", None)
        return write.update(given if write.is_sent else write.argument(given))

    return node


@for_all(80, script=scripts(12, depth=2), doc=confusable, steps=st.none() | st.integers(1, 4))
async def test_every_checkpoint_of_a_script_of_edits_reads_back_exactly(script, doc, steps):
    expected, _ = by_hand(script, start(doc))
    app, given = as_graph(script), {field: Overwrite(v) for field, v in start(doc).items()}

    with store_path() as path:
        while True:
            async with open_store(path) as store:
                result = await app.with_store(store).invoke(given, thread="t", steps=steps)
            if result.status == "completed":
                break
            given = Resume({result.interrupts[0].id: None}) if result.interrupts else None

        async with open_store(path) as store:
            history = await app.with_store(store).history("t")

    assert_alike([result.state], expected[-1:])
    assert_alike([checkpoint.state for checkpoint in reversed(history)], expected)


def assert_alike(states, expected):
    for number, (state, wanted) in enumerate(zip(states, expected, strict=True)):
        for field in FIELDS:
            assert exactly(state[field]) == exactly(wanted[field]), f"{field} at step {number}"


class Document(TypedDict):
    doc: Any
    ballast: bytes
    turn: int


@for_all(
    25, doc=confusable, cycle=st.lists(edits, min_size=3, max_size=12), stop=st.integers(1, 70)
)
async def test_a_long_run_of_edits_reads_back_across_snapshots(doc, cycle, stop):
    """The ballast makes the store take a snapshot every few steps."""

    async def edit(state):
        turn = state["turn"]
        edited = cycle[turn % len(cycle)](state["doc"])
        edited = edited if size(edited) < 40 else doc
        return {"doc": edited, "ballast": bytes([turn]) * 8000, "turn": turn + 1}

    expected = [{"doc": doc, "ballast": b"", "turn": 0}]
    while len(expected) <= 80:
        expected.append(await edit(expected[-1]))
    graph = StateGraph(Document).add_node(edit).add_edge(START, "edit").add_edge("edit", "edit")
    app = graph.compile(types=TYPES)

    with store_path() as path:
        for given, steps in [(expected[0], stop), (None, 80 - stop)]:
            async with open_store(path) as store:
                await app.with_store(store).invoke(given, thread="t", steps=steps)
        async with open_store(path) as store:
            history = await app.with_store(store).history("t")

    for checkpoint, wanted in zip(reversed(history), expected, strict=True):
        assert exactly(checkpoint.state["doc"]) == exactly(wanted["doc"])


MESSAGES = [{"id": n, "text": f"{n} " * 100} for n in range(100)]


@pytest.mark.parametrize(
    ("doc", "slide"),
    [
        (MESSAGES, lambda window: [*window[2:], {"id": "new"}]),
        (deque(MESSAGES, 100), lambda window: window + deque([{"id": "new"}])),
        (MutableData(MESSAGES), lambda model: MutableData([*model.a[2:], {"id": "new"}])),
    ],
    ids=["list", "deque", "inside a mutable model"],
)
async def test_a_sliding_window_stores_only_its_new_item(store, doc, slide):
    graph = StateGraph(Document).add_node("slide", lambda state: {"doc": slide(state["doc"])})
    app = graph.add_edge(START, "slide").compile(store=store, types=TYPES)

    given = {"doc": doc, "ballast": b"", "turn": 0}
    _, step = [part.data async for part in app.stream(given, thread="t", modes="checkpoints")]

    assert len(step.body) < 200
    assert exactly((await app.get_state("t")).state["doc"]) == exactly(slide(doc))
