"""Code for mypy to check, not to run. Under --strict, an ignore that is not needed is an error."""

from typing import Any, Literal, TypedDict, assert_never, assert_type

import msgspec

from stepstream import (
    Command,
    Failure,
    Interrupt,
    MessageChunk,
    MessagesPart,
    Runtime,
    StateGraph,
    StreamPart,
    TaskEvent,
    ValuesPart,
)


class State(msgspec.Struct):
    n: int = 0


class Keys(TypedDict):
    n: int


async def node(state: State, rt: Runtime) -> Command[Literal["node"]]:
    assert_type(await rt.interrupt("sure?", answer=bool), bool)
    if state.n:
        return Command(goto="nod")  # type: ignore[arg-type]
    return Command(goto="node")


app = StateGraph(State).add_node(node).compile()


async def match_narrows_by_class() -> None:
    async for part in app.stream({}):
        match part:
            case ValuesPart():
                assert_type(part.data, State)
                print(part.data.m)  # type: ignore[attr-defined]
            case MessagesPart(data=chunk):
                assert_type(chunk, MessageChunk)


def match_narrows_by_type_and_is_exhaustive(part: StreamPart[State]) -> None:
    match part.type:
        case "values":
            assert_type(part.data, State)
        case "updates":
            assert_type(part.data, dict[str, dict[str, Any]])
        case "messages":
            assert_type(part.data, MessageChunk)
        case "tasks":
            assert_type(part.data, TaskEvent)
        case "interrupt":
            assert_type(part.data, tuple[Interrupt, ...])
            assert_type(part.next, tuple[str, ...])
        case "error":
            assert_type(part.data, Failure)
        case "custom" | "checkpoints" | "debug":
            pass
        case _:
            assert_never(part)


async def results_carry_the_state_type() -> None:
    assert_type((await app.invoke({})).state, State)
    assert_type((await app.get_state("t")).state, State)
    assert_type((await StateGraph(Keys).compile().invoke({})).state, Keys)
    async with app.stream({}) as parts:
        assert_type(await anext(parts), StreamPart[State])
        assert_type(parts.result.state, State)


def blocking_calls_carry_it_too() -> None:
    assert_type(app.sync.invoke({}).state, State)
    for part in app.sync.stream({}):
        if part.type == "values":
            assert_type(part.data, State)


def wrong_options_are_caught() -> None:
    app.stream({}, modes=["value"])  # type: ignore[list-item]
    app.stream({}, mode="values")  # type: ignore[call-arg]
