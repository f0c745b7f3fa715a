"""Constraints hold in every kind of state class, at any depth, on input and on each write."""

import dataclasses
import operator
import subprocess
import sys
from collections import OrderedDict, deque
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, NamedTuple

import annotated_types as at
import msgspec
import pydantic
import pytest
from msgspec import Meta
from pydantic import AfterValidator, BaseModel, Field
from typing_extensions import TypeAliasType, TypedDict

from stepstream import Json, Overwrite, Private, UpdateError, keep_last, open_store
from tests.engine.steps.kit import as_struct, as_typeddict, chain, final, returns, side_by_side

POSITIVE = {"field": Field(gt=0), "annotated-types": at.Gt(0), "meta": Meta(gt=0)}


def state_with(hint, kind=as_typeddict, **default):
    return kind(type("State", (), {"__annotations__": {"value": hint}, **default}))


def written(state, value):
    return final(chain(state, a=returns({"value": value})))["value"]


@pytest.mark.parametrize("mark", POSITIVE.values(), ids=POSITIVE)
def test_a_constraint_holds_for_every_writer(kind, mark):
    state = state_with(Annotated[int, mark], kind, value=1)
    app = chain(state, a=returns(None)).compile(store=open_store(":memory:"))
    app.sync.invoke({"value": 2}, thread="t")
    for bad in ({"value": -5}, Json({"value": -5})):
        with pytest.raises(UpdateError, match=r"The input .*: value.*greater than 0"):
            app.sync.invoke(bad, thread="t")
        with pytest.raises(UpdateError, match=r"update_state .*: value.*greater than 0"):
            app.sync.update_state("t", bad)
    assert len(list(app.sync.history("t"))) == 2
    with pytest.raises(UpdateError, match=r"Node 'a' .*: value.*greater than 0"):
        written(state, 0)
    with pytest.raises(UpdateError, match="value must be int, not str"):
        written(state, "5")


NOON = datetime(2030, 1, 1, 12)


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Annotated[int, Meta(ge=1, le=3)], 3, 4),
        (Annotated[float, Meta(lt=1)], 0.5, float("nan")),
        (Annotated[int, Meta(multiple_of=5)], 10, 11),
        (Annotated[str, Meta(pattern="^a")], "ab", "ba"),
        (Annotated[bytes, Meta(min_length=2)], b"ab", b"a"),
        (Annotated[dict[str, int], Meta(max_length=1)], {"a": 1}, {"a": 1, "b": 2}),
        (Annotated[datetime, Meta(tz=True)], NOON.replace(tzinfo=UTC), NOON),
        (Annotated[datetime, at.Timezone(None)], NOON, NOON.replace(tzinfo=UTC)),
        (Annotated[int, at.Interval(gt=0, lt=9)], 8, 9),
        (Annotated[list[int], at.Len(1, 2)], [1], []),
        (at.LowerCase[str], "a", "A"),
        (Annotated[int | None, at.Gt(0)], None, 0),
        (Annotated[int | None, Field(gt=0)], None, 0),
        (Annotated[list[int] | None, Field(min_length=1)], None, []),
        (Annotated[list[int], Field(max_length=1, strict=True)], [1], [1, 2]),
        (Annotated[Decimal, Field(decimal_places=2)], Decimal("1.25"), Decimal("1.255")),
        (Annotated[str, Field(pattern=r"^\d+$")], "12", "1a"),
        (pydantic.AwareDatetime | None, NOON.replace(tzinfo=UTC), NOON),
        (list[pydantic.PastDate], [date.min], [date.max]),
        (pydantic.FiniteFloat, 1.5, float("inf")),
        (pydantic.conlist(pydantic.PositiveInt, max_length=2), [1, 2], [1, 0]),
        (pydantic.PositiveInt | str, "-1", -1),
        (pydantic.PositiveInt | Annotated[int, Meta(lt=-9)], -10, -1),
    ],
)
def test_each_kind_of_constraint(hint, good, bad):
    assert written(state_with(hint), good) == good
    with pytest.raises(UpdateError, match="invalid value"):
        written(state_with(hint), bad)


Positive = Annotated[int, Meta(gt=0)]
Tree = TypeAliasType("Tree", "Positive | list[Tree]")


class AStruct(msgspec.Struct):
    n: Positive
    more: "list[AStruct]" = []


@dataclasses.dataclass(frozen=True)
class ADataclass:
    n: Annotated[int, Field(gt=0)]


class ADict(TypedDict):
    n: Annotated[int, at.Gt(0)]


class ATuple(NamedTuple):
    n: Positive


class AModel(BaseModel):
    n: int = Field(gt=0)


@pytest.mark.parametrize(
    ("hint", "holding", "path"),
    [
        (list[Positive], lambda n: [1, n], r"\[1\]"),
        (set[Positive], lambda n: {n}, r"\[0\]"),
        (deque[Positive], lambda n: deque([n]), r"\[0\]"),
        (tuple[str, Positive], lambda n: ("a", n), r"\[1\]"),
        (dict[str, list[Positive | None]], lambda n: {"a": [None, n]}, r"\['a'\]\[1\]"),
        (dict[Positive, str], lambda n: {n: "a"}, "'s key 0"),
        (Tree, lambda n: [1, [[n]]], r"\[1\]\[0\]\[0\]"),
        (AStruct, lambda n: AStruct(1, [AStruct(n)]), r"\.more\[0\]\.n"),
        (ADataclass | AStruct, ADataclass, r"\.n"),
        (list[ADict], lambda n: [{"n": n}], r"\[0\]\.n"),
        (ATuple, ATuple, r"\.n"),
        (AModel, lambda n: AModel.model_construct(n=n), r"\.n"),
        (list[AModel], lambda n: [AModel(n=1).model_copy(update={"n": n})], r"\[0\]\.n"),
    ],
)
def test_a_constraint_holds_inside_a_value(hint, holding, path):
    assert written(state_with(hint), holding(1)) == holding(1)
    with pytest.raises(UpdateError, match=f"value{path}.*greater than 0"):
        written(state_with(hint), holding(0))


@pytest.mark.parametrize("inner", [AStruct, ADataclass, ADict, AModel])
def test_a_constraint_holds_inside_json(inner):
    graph = chain(state_with(list[inner]), a=returns(None))
    assert len(final(graph, Json({"value": [{"n": 1}]}))["value"]) == 1
    with pytest.raises(UpdateError, match=r"value\[0\]\.n.*greater than 0"):
        final(graph, Json({"value": [{"n": 0}]}))


def test_a_field_whose_type_is_unknown_does_not_hide_the_constraints_beside_it():
    @dataclasses.dataclass
    class Partly:
        n: Positive
        client: "OnlyForTypeCheckers" = None  # noqa: F821

    assert written(state_with(Partly), Partly(1, "anything")) == Partly(1, "anything")
    with pytest.raises(UpdateError, match=r"value\.n must be greater than 0"):
        written(state_with(Partly), Partly(0))


def test_a_model_that_a_node_has_assigned_to_is_judged_again():
    def spoil(state):
        state["value"].n = -1
        return {"value": state["value"]}

    with pytest.raises(UpdateError, match=r"value\.n.*greater than 0"):
        final(chain(state_with(AModel), a=spoil), {"value": AModel(n=1)})


def test_a_pydantic_dataclass_has_its_fields_defaults_and_constraints():
    @pydantic.dataclasses.dataclass
    class State:
        value: int = Field(5, gt=0)
        tags: list[str] = Field(default_factory=list, max_length=1)

    assert final(chain(State, a=returns(None))) == {"value": 5, "tags": []}
    with pytest.raises(UpdateError, match="greater than 0"):
        written(State, 0)
    with pytest.raises(UpdateError, match="at most 1 item"):
        final(chain(State, a=returns(None)), {"tags": ["a", "b"]})


def test_a_models_settings_constrain_its_text():
    class State(BaseModel, str_strip_whitespace=True, str_max_length=3):
        value: str = ""
        tags: list[str] = []

    graph = chain(State, a=returns({"tags": [" a "]}))
    assert final(graph, {"value": " abc "}) == {"value": "abc", "tags": ["a"]}
    with pytest.raises(UpdateError, match="at most 3"):
        written(State, "abcd")


def test_validating_a_part_leaves_the_rest_of_a_value_as_it_is():
    class Row(TypedDict):
        name: Annotated[str, AfterValidator(str.upper)]

    given = OrderedDict(b={"name": "b", "undeclared": 1}, a={"name": "A"})
    kept = written(state_with(Annotated[dict[str, Row], Field(max_length=2)]), given)
    assert type(kept) is OrderedDict
    assert list(kept.items()) == [("b", {"name": "B", "undeclared": 1}), ("a", {"name": "A"})]


def test_a_default_need_not_keep_to_its_constraint_but_input_must(model):
    state = state_with(Annotated[str, Field(min_length=1)], model, value="")
    assert final(chain(state, a=returns({"value": ""})), {"value": "a"}) == {"value": ""}
    assert final(chain(state, a=returns(None)), state()) == {"value": ""}
    with pytest.raises(UpdateError, match="at least 1"):
        final(chain(state, a=returns(None)), {"value": ""})


def test_constraints_hold_without_type_checks():
    graph = chain(state_with(Positive), a=returns({"value": 0}))
    with pytest.raises(UpdateError, match="greater than 0"):
        graph.compile(check_types=False).sync.invoke({})


@pytest.mark.parametrize("mark", [Field(ge=0), Meta(ge=0)])
def test_a_constraint_on_a_reducer_field_judges_the_result(mark):
    graph = side_by_side(
        state_with(Annotated[int, operator.add, mark]),
        a=returns({"value": -5}),
        b=returns({"value": 3}),
    )
    assert final(graph, {"value": 2}) == {"value": 0}
    with pytest.raises(UpdateError, match="node 'a' and node 'b': after its reducer, value"):
        final(graph, {"value": 1})


def test_a_length_counts_what_the_reducer_keeps():
    def state(reducer):
        return state_with(Annotated[list[Positive], reducer, Meta(max_length=2)])

    assert written(state(keep_last(2)), [1, 2, 3]) == [2, 3]
    for write in ([1, 2, 3], Overwrite([1, 2, 3]), [0], Overwrite([0]), ["1"]):
        with pytest.raises(UpdateError):
            written(state(operator.add), write)


def test_a_refusal_shows_nothing_of_a_private_value():
    def refuse(value):
        raise ValueError(f"{value} is wrong")

    with pytest.raises(UpdateError, match="value does not pass its validators") as caught:
        written(state_with(Annotated[str, Private, AfterValidator(refuse)]), "hush")
    assert "hush" not in str(caught.value)


async def test_a_thread_that_breaks_a_new_constraint_opens_and_can_be_corrected():
    class Loose:
        n: int = 0
        items: Annotated[list[int], operator.add] = []

    class Tight:
        n: Positive = 1
        items: Annotated[list[Positive], operator.add] = []

    def app_of(spec):
        hand_back = lambda state: {"n": state.n, "items": [2]}  # noqa: E731
        inner = chain(as_struct(spec), c=returns(None)).compile()
        return chain(as_struct(spec), a=returns(None), b=hand_back, c=inner).compile(store=store)

    async with open_store(":memory:") as store:
        await app_of(Loose).invoke({"n": -1, "items": [-1]}, thread="t", pause_after="a")
        app = app_of(Tight)
        assert (await app.get_state("t")).state.n == -1
        assert (await app.invoke(None, thread="t")).state.items == [-1, 2]
        with pytest.raises(UpdateError, match="greater than 0"):
            await app.update_state("t", {"n": -1})
        mended = await app.update_state("t", {"n": 3, "items": Overwrite([2])})
        assert (mended.state.n, mended.state.items) == (3, [2])


def test_langchains_messages_and_descriptions_declare_nothing():
    messages = pytest.importorskip("langchain_core.messages")

    class State(BaseModel):
        chat: list[messages.AnyMessage] = Field([], description="Only a note.")
        count: pydantic.StrictInt = 0

    assert chain(State, a=returns(None)).compile().plan.schema.rules is None


def test_a_class_that_declares_nothing_loads_none_of_this_and_msgspec_needs_no_pydantic():
    program = """
import sys, typing, msgspec, stepstream

def run(hint):
    graph = stepstream.StateGraph(typing.TypedDict("State", {"n": hint}))
    graph.add_node("a", lambda state: None).add_edge(stepstream.START, "a")
    graph.compile().sync.invoke({"n": 1})
    print("stepstream.channels.constraints.rules" in sys.modules, "pydantic" in sys.modules)

run(typing.Annotated[int, msgspec.Meta(description="Only a note.")])
run(typing.Annotated[int, msgspec.Meta(gt=0)])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["False False", "True False"], done.stderr
