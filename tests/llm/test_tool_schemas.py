"""A tool's schema reaches a provider in a plain form, which still fits every valid argument."""

import copy
import enum
import json
from typing import Literal

import jsonschema
import pydantic
import pytest
from msgspec import Struct

from stepstream.llm import Tool
from tests.llm.models import sent_by


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Cash(Struct, tag=True):
    cents: int


class Card(Struct, tag=True):
    number: str


class Folder(pydantic.BaseModel):
    name: str
    folders: "list[Folder]" = []


def order(
    drink: Literal["tea", "coffee"],
    size: Size,
    sugars: Literal[0, 1],
    table: tuple[str, int],
    payment: Cash | Card | None,
    folder: Folder,
):
    """Order a drink."""


def sent_schema(provider, tool):
    return sent_by(provider, provider.model(), tools=[tool]).body["tools"][0]["function"][
        "parameters"
    ]


def plain(provider, schema):
    return sent_schema(provider, Tool("f", "", schema, order))


def test_a_functions_schema_is_plain_and_fits_its_arguments(provider):
    schema = sent_schema(provider, order)
    for keyword in "$ref", "$defs", "prefixItems", "oneOf", "allOf", "const", "discriminator":
        assert f'"{keyword}"' not in json.dumps(schema)
    folder = {"name": "a", "folders": []}
    for _ in range(4):
        folder = {"name": "a", "folders": [folder]}
    arguments = {"drink": "tea", "size": "small", "sugars": 1, "table": ["a", 1], "folder": folder}
    arguments["payment"] = {"type": "Cash", "cents": 5}
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate(arguments)
    for wrong in {"size": "huge"}, {"table": ["a"]}, {"payment": {"type": "Cash"}}:
        assert not validator.is_valid(arguments | wrong)


def test_gemini_sees_the_choices_and_the_tuple(provider):
    body = sent_by(provider, provider.named("gemini/gemini-2.5-flash"), tools=[order]).body
    sent = body["tools"][0]["function_declarations"][0]["parameters"]["properties"]
    assert (set(sent["drink"]["enum"]), sent["size"]["type"]) == ({"tea", "coffee"}, "string")
    assert set(sent["size"]["enum"]) == {"small", "large"}
    assert sent["sugars"]["description"] == "One of: [0, 1]."
    assert sent["table"]["description"] == "The items, in order: string, integer."


STRING = {"type": "string"}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"const": "a"}, {"type": "string", "enum": ["a"]}),
        ({"enum": ["a", None]}, {"anyOf": [{"type": "string", "enum": ["a"]}, {"type": "null"}]}),
        ({"oneOf": [STRING, True]}, {"anyOf": [STRING, {}]}),
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"items": [STRING, STRING]}, {"items": STRING, "maxItems": 2}),
        ({"$ref": "#/definitions/a~1b", "description": "B"}, STRING | {"description": "B"}),
        ({"allOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"required": ["a", "b"]}),
        ({"properties": {"const": STRING}}, {"properties": {"const": STRING}}),
        ({"$ref": "other.json"}, {}),
    ],
)
def test_a_schema_written_by_hand(provider, given, sent):
    schema = {"type": "object", "properties": {"x": given}, "definitions": {"a/b": STRING}}
    before = copy.deepcopy(schema)
    assert plain(provider, schema) == {"type": "object", "properties": {"x": sent}}
    assert schema == before


def test_a_union_at_the_root_becomes_one_object(provider):
    schema = {"type": "object", "anyOf": [{"properties": {name: STRING}} for name in "ab"]}
    assert plain(provider, schema) == {"type": "object", "properties": {"a": STRING, "b": STRING}}


def test_references_that_double_at_each_level_stay_small(provider):
    def level(number):
        return {
            "type": "object",
            "properties": {name: {"$ref": f"#/$defs/{number}"} for name in "ab"},
        }

    schema = level(0) | {"$defs": {str(number): level(number + 1) for number in range(60)}}
    assert len(json.dumps(plain(provider, schema))) < 100_000


def test_the_choices_of_an_output_have_their_type(provider):
    body = sent_by(provider, provider.model(), output=Literal["yes"]).body
    assert (
        body["response_format"]["json_schema"]["schema"]["properties"]["value"]["type"] == "string"
    )
