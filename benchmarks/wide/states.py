"""Each kind of state, and states that hold a lot."""

import dataclasses
import operator
import random
from functools import partial
from typing import Annotated, Any, TypedDict

from benchmarks.wide.rows import Library, Table, cycle, single
from benchmarks.workload import Trial, expect, timed

KINDS = ("Struct", "dataclass", "TypedDict", "pydantic")
TURNS = 5
STEPS_OVER_VALUE = 10


def _schema(kind: str, names: list[str]) -> Any:
    if kind == "Struct":
        import msgspec

        return msgspec.defstruct("State", [(name, int) for name in names])
    if kind == "pydantic":
        import pydantic

        return pydantic.create_model("State", **dict.fromkeys(names, (int, ...)))
    if kind == "dataclass":
        return dataclasses.make_dataclass("State", [(name, int) for name in names])
    return TypedDict("State", dict.fromkeys(names, int))


async def fields(lib: Library, trial: Trial, kind: str, width: int) -> float:
    if kind == "Struct" and not lib.TAKES_STRUCTS:
        kind = "TypedDict"  # Its fastest kind.
    start = {"count": 0, **{f"field_{number}": number for number in range(1, width)}}
    count = operator.itemgetter("count") if kind == "TypedDict" else operator.attrgetter("count")

    async def step(state):
        return {"count": count(state) + 1}

    app = lib.build(cycle(lib, trial.size, step, _schema(kind, list(start)), count=count))
    seconds, state = await timed(lambda: lib.invoke(app, start))
    read = state.get if isinstance(state, dict) else partial(getattr, state)
    expect({name: read(name) for name in start}, {**start, "count": trial.size})
    return seconds


def langchain_message(role: str, text: str) -> Any:
    from langchain_core.messages import AIMessage, HumanMessage

    return (HumanMessage if role == "user" else AIMessage)(text)


def _dict_message(role: str, text: str) -> dict[str, str]:
    return {"role": role, "content": text}


async def history(lib: Library, trial: Trial, kind: str) -> float:
    """Time a turn. With a store it holds the history, and without one the caller passes it in."""
    if kind == "own":
        make, field = lib.own_message, lib.messages_field()
    elif kind == "dicts":
        make, field = _dict_message, Annotated[list[dict[str, str]], operator.add]
    else:  # Appended, since `add_messages` is LangGraph's side of the row for its own messages.
        from langchain_core.messages import BaseMessage

        make, field = langchain_message, Annotated[list[BaseMessage], operator.add]

    async def reply(state):
        return {"messages": [make("assistant", f"read {len(state['messages'])}")]}

    async def take_turns(messages: list[Any]) -> list[Any]:
        for _ in range(TURNS):
            sent = [*([] if thread else messages), make("user", "more")]
            messages = (await lib.invoke(app, {"messages": sent}, thread))["messages"]
        return messages

    app = lib.build(single(lib, reply, TypedDict("Chat", {"messages": field})), trial.store)
    thread = None if trial.store is None else trial.thread
    texts = [f"{number:0200}" for number in range(trial.size - 1)]
    past = [make(("user", "assistant")[number % 2], text) for number, text in enumerate(texts)]
    past = (await lib.invoke(app, {"messages": past}, thread))["messages"]
    seconds, messages = await timed(lambda: take_turns(past))

    added = [
        text for turn in range(TURNS) for text in ("more", f"read {trial.size + 2 * turn + 1}")
    ]
    contents = [each["content"] if kind == "dicts" else each.content for each in messages]
    expect(contents, [*texts, f"read {trial.size - 1}", *added])
    return seconds / TURNS


class Holder(TypedDict):
    count: int
    value: str | list[dict[str, Any]]


async def large_value(lib: Library, trial: Trial, nested: bool = False) -> float:
    """Time a run that is given `size` kB and carries it through a few steps."""
    text = random.Random(0).randbytes(trial.size * 500).hex()
    rows = [{"id": at, "text": text[at : at + 180]} for at in range(0, len(text), 200)]
    start = {"count": 0, "value": rows if nested else text}

    async def step(state):
        return {"count": state["count"] + 1}

    app = lib.build(cycle(lib, STEPS_OVER_VALUE, step, Holder), trial.store)
    thread = None if trial.store is None else trial.thread
    seconds, state = await timed(lambda: lib.invoke(app, start, thread))
    expect(state, {**start, "count": STEPS_OVER_VALUE})
    return seconds


_kind, _large = Table("Kinds of state").row, partial(Table("Large states").row, whole=True)
_HISTORIES = {"own": "the library's messages", "dicts": "dicts", "langchain": "LangChain messages"}
_STORES = (("", "", None), ("-sqlite", ", SQLite", "sqlite"))

ROWS = []
for kind in KINDS:
    for width, size in (3, 150), (200, 30):
        title = f"a step of {{size}}, {kind} of {width} fields"
        measure = partial(fields, kind=kind, width=width)
        ROWS += _kind(f"{kind.lower()}-{width}", title, measure, size)
for suffix, where, store in _STORES:
    for kind, label in _HISTORIES.items():
        title = f"a turn after {{size}} of {label}{where}"
        measure = partial(history, kind=kind)
        ROWS += _large(f"history-{kind}{suffix}", title, measure, 1_000, store=store)
    for shape, nested in ("text", False), ("rows", True):
        title = f"a run of {STEPS_OVER_VALUE} steps with {{size}} kB of {shape}{where}"
        measure = partial(large_value, nested=nested)
        ROWS += _large(f"value-{shape}{suffix}", title, measure, 500, store=store)
