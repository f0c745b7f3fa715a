"""Validators run on input and on each write, their results are kept, and a value passes once.

Most of them add a "!", so a value shows how often it has passed.
"""

import dataclasses
import operator
import warnings
from datetime import date
from typing import Annotated

import msgspec
import pydantic
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticUseDefault
from typing_extensions import TypedDict

from stepstream import (
    START,
    Command,
    Json,
    Overwrite,
    Resume,
    Send,
    StateGraph,
    UpdateError,
    keep_last,
    open_store,
)
from tests.channels.test_constraints import state_with, written
from tests.engine.steps.kit import chain, fields, final, returns, side_by_side


def stamp(text):
    return text + "!"


Stamped = Annotated[str, AfterValidator(stamp)]


class State(BaseModel):
    word: str = ""
    words: list[Stamped] = []
    log: Annotated[list[Stamped], operator.add] = []
    n: int = 0

    @field_validator("word")
    @classmethod
    def stamp_word(cls, word):
        return stamp(word)


GIVEN = {"word": "a", "words": ["b"], "log": ["c"]}
ONCE = {"word": "a!", "words": ["b!"], "log": ["c!"], "n": 0}
idle = returns(None)


def with_method(base, decorate=lambda cls: cls):
    class WithMethod(base):
        value: str

        @field_validator("value")
        @classmethod
        def stamp_value(cls, value):
            return stamp(value)

    return decorate(WithMethod)


@pytest.mark.parametrize(
    "state",
    [
        with_method(BaseModel),
        with_method(object, pydantic.dataclasses.dataclass),
        with_method(object, dataclasses.dataclass),
        with_method(TypedDict),
        with_method(msgspec.Struct),
    ],
)
def test_a_method_validates_in_any_kind_of_class_as_the_state_or_inside_it(state):
    graph = chain(state, a=lambda s: {"value": fields(s)["value"] + "b"})
    assert final(graph, {"value": "a"}) == {"value": "a!b!"}
    assert final(graph, state(value="a")) == {"value": "a!b!"}
    outer = chain(state_with(list[state]), a=idle)
    for given in ({"value": [state(value="a")]}, Json({"value": [{"value": "a"}]})):
        assert fields(final(outer, given)["value"][0]) == {"value": "a!"}


@pytest.mark.parametrize("given", [GIVEN, Json(GIVEN), State(**GIVEN)], ids=type)
def test_input_passes_once(given):
    assert final(chain(State, a=idle), given) == ONCE


def test_a_stream_shows_the_validated_write():
    [part] = chain(State, a=returns(GIVEN)).compile().sync.stream({})
    assert part.data == {"a": {"word": "a!", "words": ["b!"], "log": ["c!"]}}


@pytest.mark.parametrize(
    "node",
    [
        lambda s: s,
        lambda s: dict(s),
        lambda s: s.model_dump(exclude={"log"}),
        lambda s: s.model_copy(update={"n": 0}),
        lambda s: {"log": Overwrite(list(s.log))},
    ],
)
def test_what_a_node_hands_back_does_not_pass_again(node):
    assert final(chain(State, a=node, b=node), GIVEN) == ONCE


def test_only_the_new_items_of_a_list_pass():
    graph = chain(State, a=lambda s: {"words": ["x", *s.words, "y"]})
    assert final(graph, GIVEN)["words"] == ["x!", "b!", "y!"]


@pytest.mark.parametrize("validate_assignment", [False, True])
def test_an_assignment_passes_once(validate_assignment):
    class Assigned(State, validate_assignment=validate_assignment):
        pass

    def assign(state):
        state.word = "z"
        return state

    graph = chain(Assigned, a=assign, b=lambda s: s.model_copy(update={"words": ["y"]}))
    assert final(graph) == {"word": "z!", "words": ["y!"], "log": [], "n": 0}


async def test_nothing_passes_again_on_load_resume_fork_or_when_it_is_sent_back(tmp_path):
    async def ask(state, rt):
        return {"n": await rt.interrupt("n")}

    graph = side_by_side(State, a=returns({"word": "d", "log": ["e"]}), ask=ask)
    async with open_store(tmp_path / "db") as store:
        [question] = (await graph.compile(store=store).invoke(GIVEN, thread="t")).interrupts
    async with open_store(tmp_path / "db") as store:
        app = graph.compile(store=store)
        await app.invoke(Resume({question.id: 1}), thread="t")
        await app.update_state("t", Json({"word": "d!", "words": ["b!", "f"]}))
        state = (await app.fork("t")).state
    assert vars(state) == {"word": "d!", "words": ["b!", "f!"], "log": ["c!", "e!"], "n": 1}


class Extended(State):
    word: str = Field("", max_length=1)
    more: int = 0


class Unvalidated(TypedDict):
    word: str
    words: list[str]
    log: Annotated[list[str], operator.add]


@pytest.mark.parametrize(
    ("outer", "inner"),
    [(State, State), (Extended, State), (State, Unvalidated), (Unvalidated, State)],
)
def test_a_subgraphs_values_pass_once_on_the_way_down_and_up(outer, inner):
    def work(state):
        return {"word": "", "words": [*fields(state)["words"], "e"], "log": ["f"]}

    child = chain(inner, work=work, more=returns({"log": ["g"]})).compile()
    state = final(chain(outer, child=child), {"word": "a", "words": ["b"]})
    assert (state["word"], state["words"], state["log"]) == ("!", ["b!", "e!"], ["f!", "g!"])


def test_a_subgraph_holds_what_it_inherits_to_its_own_constraints():
    graph = chain(State, child=chain(Extended, a=lambda s: {"words": [s.word]}).compile())
    with pytest.raises(UpdateError, match=r"subgraph 'child' .*: word.*at most 1"):
        final(graph, {"word": "a"})


@pytest.mark.parametrize(
    ("argument", "seen"),
    [
        (lambda s: {"word": "z", "log": ["y"]}, "z! y!"),
        (lambda s: State(word="z", log=["y"]), "z! y!"),
        (lambda s: {"word": s.word, "log": s.log}, "a! c!"),
        (lambda s: s, "a! c!"),
    ],
)
def test_a_sends_argument_passes_once(argument, seen):
    child = chain(State, a=lambda s: {"words": [" ".join([s.word, *s.log])]}).compile()
    graph = StateGraph(State).add_node("child", child)
    graph.add_conditional_edges(START, lambda s: Send("child", argument(s)))
    assert final(graph, GIVEN)["words"] == [stamp(seen)]


def test_a_command_for_the_parent_and_a_called_graphs_input_pass_once():
    child = chain(State, a=returns(Command(update={"word": "z", "log": ["y"]}, parent=True)))
    state = final(chain(State, child=child.compile()), GIVEN)
    assert (state["word"], state["log"]) == ("z!", ["c!", "y!"])

    async def call(state):
        assert vars((await chain(State, a=idle).compile().invoke(state)).state) == ONCE
        await child.compile().invoke({})

    assert final(chain(State, call=call), GIVEN)["word"] == "z!"


def test_what_a_middleware_keeps_of_a_result_passes_once():
    cache = []

    async def cached(call, proceed):
        if not cache:
            cache.append(await proceed(call))
        return cache[0]

    async def amend(call, proceed):
        return {**(await proceed(call)).update, "words": ["z"]}

    graph = chain(State, a=returns(GIVEN))
    assert [final(graph, middleware=cached) for _ in range(2)] == [ONCE, ONCE]
    assert final(graph, middleware=amend) == ONCE | {"words": ["z!"]}


Doubled = Annotated[int, AfterValidator(lambda n: 2 * n)]


@pytest.mark.parametrize(
    ("hint", "writes", "result"),
    [
        (Annotated[list[Doubled], operator.add], [[1], [2], [2]], [2, 4, 4]),
        (Annotated[list[Doubled] | None, keep_last(2)], [[1, 1], [2]], [2, 4]),
        (Annotated[dict[str, Doubled], operator.or_], [{"a": 1}, {"b": 2}], {"a": 2, "b": 4}),
        (Annotated[list[Doubled], lambda old, item: [*old, item]], [1, 2, 2], [2, 4, 4]),
    ],
)
def test_each_item_of_a_reducer_field_passes_once(hint, writes, result):
    nodes = {f"n{i}": returns({"value": write}) for i, write in enumerate(writes)}
    for shape in (chain, side_by_side):
        assert final(shape(state_with(hint), **nodes)) == {"value": result}


def test_a_reducer_fields_own_validator_gets_each_steps_result_and_may_change_it():
    seen = []

    def in_order(rows):
        seen.append(len(rows))
        rows.sort(key=operator.itemgetter("n"))
        rows[0]["first"] = 1
        return rows

    state = state_with(Annotated[list[dict[str, int]], operator.add, AfterValidator(in_order)])
    graph = side_by_side(state, a=returns({"value": [{"n": 3}]}), b=returns({"value": [{"n": 2}]}))
    graph.add_node("c", idle).add_edge("a", "c")
    assert final(graph, {"value": [{"n": 1}]})["value"] == [
        {"n": 1, "first": 1},
        {"n": 2},
        {"n": 3},
    ]
    assert seen == [1, 3]


def test_a_state_objects_reducer_field_is_not_validated_again():
    class Total(BaseModel):
        value: Annotated[Doubled, operator.add] = 0

    assert final(chain(Total, a=idle), Total(value=1)) == {"value": 2}


class Item(BaseModel):
    name: Stamped
    passes: int = 0

    @model_validator(mode="after")
    def count(self):
        self.passes += 1
        return self


class Point(msgspec.Struct):
    x: Annotated[int, msgspec.Meta(gt=0)]


@dataclasses.dataclass
class Sized:
    size: Annotated[int, BeforeValidator(len)]
    due: date


def split(value):
    return value.split(",") if isinstance(value, str) else value


def listed(value):
    return value if isinstance(value, list) else [value]


def or_zero(value, handler):
    try:
        return handler(value)
    except pydantic.ValidationError:
        return 0


DAY = date(2030, 1, 2)


@pytest.mark.parametrize("wrap", [dict, Json])
@pytest.mark.parametrize(
    ("hint", "raw", "kept"),
    [
        (Annotated[int, BeforeValidator(lambda text: text.strip("$"))], "$5", 5),
        (Annotated[list[Doubled], BeforeValidator(split)], "1,2", [2, 4]),
        (Annotated[set[date] | None, BeforeValidator(split)], "2030-01-02", {DAY}),
        (Annotated[tuple[int, str], BeforeValidator(split)], "1,2", (1, "2")),
        (Annotated[list[Point], BeforeValidator(listed)], {"x": 1}, [Point(1)]),
        (Annotated[list[Item], BeforeValidator(listed)], {"name": "a"}, [Item(name="a")]),
        (dict[int, Annotated[int, BeforeValidator(len)]], {"1": "abc"}, {1: 3}),
        (list[Sized], [{"size": "abc", "due": "2030-01-02"}], [Sized(3, DAY)]),
        (Annotated[int, Field(gt=0), pydantic.WrapValidator(or_zero)], "many", 0),
        (Annotated[list[int], pydantic.WrapValidator(or_zero)], ["many"], 0),
        (Annotated[date, PlainValidator(date.fromordinal)], DAY.toordinal(), DAY),
        (
            Annotated[list[int], operator.add, BeforeValidator(lambda v: list(map(len, v)))],
            ["a"],
            [1],
        ),
        (Annotated[list[Annotated[int, BeforeValidator(len)]], operator.add], ["ab"], [2]),
    ],
)
def test_a_raw_value_reaches_the_validator_that_wants_it(hint, raw, kept, wrap):
    assert final(chain(state_with(hint), a=idle), wrap({"value": raw})) == {"value": kept}


@pytest.mark.parametrize(
    ("hint", "raw", "words"),
    [
        (Annotated[list[int], BeforeValidator(split)], "1,a", r"value\[1\]: .*valid integer"),
        (Annotated[list[int], BeforeValidator(split)], 1, r"value must be list\[int\], not int"),
        (
            Annotated[list[Point], BeforeValidator(listed)],
            {"x": 0},
            r"value\[0\]\.x must be greater",
        ),
        (Annotated[list[Item], BeforeValidator(listed)], {"nam": "a"}, r"value\[0\]\.nam"),
        (list[Sized], [{"size": "a"}], "not a whole Sized"),
        (Stamped, 1, "value must be str, not int"),
        (Annotated[list[Stamped], operator.add], [1], r"value\[0\] must be str, not int"),
    ],
)
def test_a_value_of_the_wrong_type_is_still_refused(hint, raw, words):
    with pytest.raises(UpdateError, match=words):
        written(state_with(hint), raw)


@pytest.mark.parametrize(
    ("hint", "collect"), [(set[int], list), (dict[int, int], lambda ns: {str(n): 0 for n in ns})]
)
def test_raw_json_cannot_make_a_set_or_dict_of_colliding_hashes(hint, collect):
    graph = chain(state_with(Annotated[hint, BeforeValidator(lambda value: value)]), a=idle)
    with pytest.raises(UpdateError, match="same hash"):
        final(graph, Json({"value": collect(n * (2**61 - 1) for n in range(2000))}))


def test_a_nested_model_is_validated_by_its_constructor_alone():
    state = state_with(Annotated[list[Item], AfterValidator(lambda items: items[-2:])])
    graph = chain(state, a=lambda s: {"value": [*s["value"], Item(name="c")]})
    items = final(graph, Json({"value": [{"name": "a"}, {"name": "b"}]}))["value"]
    assert [(item.name, item.passes) for item in items] == [("b!", 1), ("c!", 1)]


def test_a_result_of_another_type_is_kept_and_loads():
    graph = chain(state_with(Annotated[int, AfterValidator(str)]), a=idle, b=dict)
    app = graph.compile(store=open_store(":memory:"))
    app.sync.invoke({"value": 1}, thread="t", pause_after="a")
    assert app.sync.invoke(None, thread=app.sync.fork("t").thread).state == {"value": "1"}


def test_a_validators_own_error_is_the_cause():
    with pytest.raises(
        UpdateError, match="a validator of value raised ZeroDivisionError"
    ) as caught:
        written(state_with(Annotated[int, AfterValidator(lambda n: 1 / n)]), 0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


class Choice(BaseModel):
    options: Annotated[list[str], operator.add] = []
    word: Stamped = ""
    chosen: str = ""
    label: str = Field("", validate_default=True)

    @field_validator("chosen")
    @classmethod
    def is_an_option(cls, chosen, info):
        assert (list(info.data), info.field_name) == (["options", "word"], "chosen")
        if chosen == "whatever":
            raise PydanticUseDefault
        if chosen not in info.data["options"]:
            raise ValueError("it is not an option")
        return chosen + info.data["word"]

    @field_validator("label")
    @classmethod
    def label_by_default(cls, label, info):
        return label or f"about {info.data['word']}"


def test_info_data_has_the_earlier_fields_as_the_update_leaves_them():
    graph = chain(Choice, a=returns({"chosen": "y", "word": "v", "options": ["y"]}))
    state = final(graph, {"chosen": "x", "word": "w", "options": ["x"]})
    assert (state["chosen"], state["label"]) == ("yv!", "about w!")
    assert final(chain(Choice, a=idle), {"chosen": "whatever"})["chosen"] == ""
    with pytest.raises(UpdateError, match="chosen: it is not an option"):
        final(graph, {"chosen": "x"})


def test_a_value_that_is_repeated_is_judged_against_its_new_siblings():
    class Tip(BaseModel):
        limit: int
        tip: int

        @field_validator("tip")
        @classmethod
        def within_limit(cls, tip, info):
            assert tip <= info.data["limit"], "over the limit"
            return tip

    with pytest.raises(UpdateError, match="tip: over the limit"):
        final(chain(Tip, a=returns({"limit": 1, "tip": 5})), {"limit": 9, "tip": 5})


def test_the_items_of_a_list_share_one_copy_of_its_siblings():
    seen = []

    def note(item, info):
        seen.append(info.data["big"])
        return item

    class Wide(BaseModel):
        big: list[int]
        items: list[Annotated[int, AfterValidator(note)]]

    final(chain(Wide, a=idle), {"big": [1], "items": [1, 2]})
    assert seen == [[1], [1]]
    assert seen[0] is seen[1]


def test_an_equal_date_that_is_sent_back_does_not_pass_again():
    state = state_with(Annotated[date, AfterValidator(lambda day: day.replace(day=day.day + 1))])
    app = chain(state, a=idle).compile(store=open_store(":memory:"))
    app.sync.invoke({"value": date(2030, 1, 1)}, thread="t")
    assert app.sync.update_state("t", {"value": date(2030, 1, 2)}).state == {"value": DAY}


def test_the_decorators_of_pydantic_1_work():
    with warnings.catch_warnings(action="ignore"):

        class Old(BaseModel):
            words: list[str] = []
            size: int = 0

            @pydantic.validator("words", each_item=True)
            def stamp_each(cls, word):
                return stamp(word)

            @pydantic.root_validator(skip_on_failure=True)
            def measure(cls, values):
                return values | {"size": len(values["words"])}

    assert final(chain(Old, a=idle), {"words": ["a"]}) == {"words": ["a!"], "size": 1}
