"""Tools: their schemas, and their arguments."""

import datetime
import enum
import functools
import threading
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest

from stepstream import GraphError, Runtime
from stepstream.llm import Tool, ToolError, as_tool


class Stop(msgspec.Struct):
    city: str
    nights: int = 1


class Guest(pydantic.BaseModel):
    name: str


class Seat(enum.Enum):
    AISLE = "aisle"


def book(
    stops: list[Stop],
    day: datetime.date,
    guest: Guest | None = None,
    seat: Seat = Seat.AISLE,
    bags: Annotated[int, msgspec.Meta(le=3)] = 0,
):
    return stops, day, guest, seat, bags


def google(query: str):
    """Search the web.

    Slowly.

    Args:
        query: What to find.
    """


def numpy(query: str):
    """Search the web.

    Slowly.

    Parameters
    ----------
    query : str
        What to find.
    """


def rest(query: str):
    """Search the web.

    Slowly.

    :param query: What to find.
    """


def annotated(query: Annotated[str, "What to find."]):
    """Search the web.

    Slowly.
    """


@pytest.mark.parametrize("function", [google, numpy, rest, annotated])
def test_the_docstring_describes_the_tool_and_its_parameters(function):
    tool = as_tool(function)
    assert (tool.name, tool.description) == (function.__name__, "Search the web.\n\nSlowly.")
    assert tool.parameters == {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "What to find."}},
        "required": ["query"],
        "additionalProperties": False,
    }


def test_a_docstring_loses_no_prose():
    def drop(table: str):
        """Drop a table.

        Args:
            table: Its name.

        Returns:
            The rows that it had.

        Warning:
            Never use it on users.

        Ask first.
        """

    description = as_tool(drop).description
    assert all(text in description for text in ("The rows", "Never use", "Ask first."))
    assert "Its name" not in description


def test_the_runtime_is_hidden_and_defaults_are_shown():
    def find(rt: Runtime, kind: Literal["a", "b"] = "a", *, extra: Any = None): ...

    schema = as_tool(find, name="look", description="Look.").parameters
    assert schema["properties"] == {"kind": {"enum": ["a", "b"], "default": "a"}, "extra": {}}
    assert schema["required"] == []


def test_a_parameter_that_only_mentions_a_runtime_is_the_models():
    def run(engine: Annotated[str, "The Runtime to use."]): ...

    assert as_tool(run).parameters["required"] == ["engine"]


def test_pydantics_fields_describe_and_bound_a_parameter():
    def take(n: Annotated[int, pydantic.Field(le=3, description="How many.")]): ...

    tool = as_tool(take)
    assert tool.parameters["properties"]["n"]["description"] == "How many."
    with pytest.raises(ToolError, match="n: Input should be less than or equal to 3"):
        tool.check({"n": 4})


async def test_arguments_arrive_as_their_declared_types():
    given = {"stops": [{"city": "Oslo"}], "day": "2030-01-02", "guest": {"name": "Ada"}}
    assert await as_tool(book).call({**given, "seat": "aisle"}) == (
        [Stop("Oslo")],
        datetime.date(2030, 1, 2),
        Guest(name="Ada"),
        Seat.AISLE,
        0,
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"day": "soon"}, "day must be date"),
        ({"stops": [{"town": "Oslo"}]}, r"stops\[0\] has no field 'town'"),
        ({"bag": 1}, "Did you mean 'bags'"),
        ({"bags": True}, "bags must be int"),
        ({"bags": 4}, "bags: Expected `int` <= 3"),
        ({"guest": {}}, "guest.name"),
    ],
)
def test_bad_arguments_say_what_is_wrong(change, reason):
    with pytest.raises(ToolError, match=reason):
        as_tool(book).check({"stops": [], "day": "2030-01-02", **change})


def test_a_missing_argument_is_named():
    with pytest.raises(ToolError, match="'day' is a required"):
        as_tool(book).check({"stops": []})


async def test_what_a_partial_fixes_is_neither_shown_nor_open_to_the_model():
    def search(host: object, query: str, key: str):
        """Search."""
        return host, query, key

    tool = as_tool(functools.partial(search, "host", key="secret"))
    assert (tool.name, tool.description) == ("search", "Search.")
    assert list(tool.parameters["properties"]) == ["query"]
    assert await tool.call({"query": "q"}) == ("host", "q", "secret")
    with pytest.raises(ToolError, match="no parameter 'key'"):
        await tool.call({"query": "q", "key": "mine"})


async def test_methods_objects_and_decorated_functions_are_tools():
    class Shop:
        async def __call__(self, item: "Stop", /):
            return item.city

        def price(self, item: str):
            return len(item)

    @functools.wraps(Shop().__call__)
    def logged(*args, **kwargs):
        return Shop()(*args, **kwargs)

    assert await as_tool(Shop().price).call({"item": "tea"}) == 3
    assert await as_tool(Shop()).call({"item": {"city": "Oslo"}}) == "Oslo"
    assert await as_tool(logged, name="shop").call({"item": {"city": "Rome"}}) == "Rome"


async def test_a_plain_tool_runs_off_the_event_loop():
    def where():
        return threading.get_ident()

    assert await as_tool(where).call({}) != threading.get_ident()


async def test_annotations_in_text_may_name_local_classes():
    class Local(msgspec.Struct):
        x: int

    def take(value: "Local"):
        return value

    assert await as_tool(take).call({"value": {"x": 1}}) == Local(1)


async def test_a_tool_from_a_schema_is_checked_against_it():
    async def run(arguments):
        return arguments

    tool = Tool("t", "", {"type": "object", "properties": {"n": {"type": "integer"}}}, run)
    assert as_tool(tool) is tool
    assert await tool.call({"n": 1}) == {"n": 1}
    with pytest.raises(ToolError, match="n: 'x' is not of type 'integer'"):
        await tool.call({"n": "x"})


def untyped(x): ...
def open_ended(**options: int): ...
def unresolved(x: "Missing"): ...  # noqa: F821
def opaque(lock: threading.Thread): ...
def fielded(n: int = pydantic.Field(3)): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (untyped, "'x' of tool 'untyped' has no type"),
        (open_ended, "any number of arguments"),
        (unresolved, "'Missing', which cannot be resolved"),
        (opaque, "cannot write as JSON"),
        (fielded, "Field as its default"),
        (generator, "is a generator"),
        (lambda: None, "cannot be named '<lambda>'"),
        ("search", "not str"),
    ],
)
def test_what_cannot_be_a_tool_is_refused(function, reason):
    with pytest.raises(GraphError, match=reason):
        as_tool(function)


async def test_parameters_may_share_a_class_or_a_classs_name():
    class Booking(pydantic.BaseModel):
        seat: Seat

    other_seat = enum.Enum("Seat", {"WINDOW": "window"})

    def move(booking: Booking, to: Seat, other: other_seat) -> list:
        return [booking.seat, to, other]

    arguments = {"booking": {"seat": "aisle"}, "to": "aisle", "other": "window"}
    assert await as_tool(move).call(arguments) == [Seat.AISLE, Seat.AISLE, other_seat.WINDOW]
