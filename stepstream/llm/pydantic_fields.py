"""Lets pydantic's models have fields of our message classes. It does not import pydantic."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct


class PydanticField(Struct, frozen=True):
    """A Struct that pydantic can validate, write and describe, by the hooks that it looks for."""

    @classmethod
    def _from_mapping(cls, given: Mapping[str, Any]) -> Any:
        return msgspec.convert(given, cls)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> dict[str, Any]:
        return {
            "type": "function-before",
            "function": {"type": "no-info", "function": partial(_read, cls)},
            "schema": {"type": "is-instance", "cls": cls},
            "serialization": {"type": "function-wrap", "function": _write, "when_used": "json"},
        }

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        [own], definitions = msgspec.json.schema_components([cls], ref_template="{name}")
        inlined: dict[str, Any] = _inlined(own, definitions)
        return inlined


def _read(cls: type[PydanticField], given: Any) -> Any:
    """Only a mapping is converted, so that a string stays one in `Message | str`."""
    try:
        return cls._from_mapping(given) if isinstance(given, Mapping) else given
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _write(value: Any, write_other: Any) -> Any:
    return msgspec.to_builtins(value) if isinstance(value, PydanticField) else write_other(value)


def _inlined(schema: Any, definitions: Mapping[str, Any]) -> Any:
    """`schema` with no references, since pydantic follows only its own."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"]], definitions)
    return {key: _inlined(item, definitions) for key, item in schema.items()}
