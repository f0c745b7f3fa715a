"""Has pydantic describe an annotation, and leave to stepstream the classes in it that it lacks."""

from typing import Annotated, Any

from msgspec import Struct
from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from stepstream.channels.types.hints import class_of, is_typeddict
from stepstream.channels.types.json_schema import json_schema, move_definitions
from stepstream.channels.types.registry import plugin_of
from stepstream.plugins.pydantic_core_schemas import CoreSchema
from stepstream.plugins.pydantic_hints import is_pydantics, rewritten

_HINT = "stepstream_hint"


class _Foreign:
    """Marks an annotation as one that pydantic is to take for an arbitrary class."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return {"type": "is-instance", "cls": object, "metadata": {_HINT: self._hint}}


def _mark_foreign(hint: Any) -> Any:
    cls = class_of(hint)
    if cls is None or is_pydantics(cls) or hasattr(hint, "__metadata__"):
        return hint
    # Before Python 3.12, pydantic takes only the TypedDict of `typing_extensions`.
    is_refused = is_typeddict(cls) and type(cls).__module__ == "typing"
    is_foreign = is_refused or issubclass(cls, Struct) or plugin_of(cls).owns(cls)
    return Annotated[Any, _Foreign(hint)] if is_foreign else hint


def foreign_hint(schema: CoreSchema) -> Any:
    """The annotation behind an "is-instance" schema, for which pydantic has no JSON."""
    return schema.get("metadata", {}).get(_HINT, schema["cls"])


def adapter_for(hint: Any, marks: list[Any], config: Any = None) -> TypeAdapter[Any]:
    """Raises TypeError if pydantic cannot make one."""
    whole = Annotated[(hint, *marks)] if marks else hint
    cls = class_of(hint)
    has_own_config = cls is not None and hasattr(cls, "__dataclass_fields__")
    has_own_config = has_own_config or hasattr(cls, "__pydantic_validator__") or is_typeddict(cls)
    whole = rewritten(whole, _mark_foreign)
    settings: Any = ConfigDict(arbitrary_types_allowed=True) | (config or {})
    try:
        adapter = TypeAdapter(whole, config=None if has_own_config else settings)
        adapter.rebuild()
    except Exception as error:  # pydantic has several ways to say that a type has no schema
        raise TypeError(str(error).partition("\n")[0]) from error
    return adapter


def schema_for(hint: Any, marks: list[Any]) -> dict[str, Any]:
    """The JSON Schema of an annotation. Raises TypeError if it has none."""
    adapter = adapter_for(hint, marks)
    foreign: list[dict[str, Any]] = []

    class Generator(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

        def is_instance_schema(self, schema: Any) -> dict[str, Any]:
            found = json_schema(foreign_hint(schema))
            if found is None:
                return super().is_instance_schema(schema)
            foreign.append(found)  # which is put in later, as pydantic would miss its `$defs`
            return {_HINT: len(foreign) - 1}

    try:
        schema = adapter.json_schema(schema_generator=Generator)
    except Exception as error:
        raise TypeError(str(error)) from error
    if not foreign:
        return schema
    definitions = dict(schema.get("$defs", {}))
    parts = [move_definitions(each, definitions) for each in foreign]
    whole = schema | {"$defs": definitions} if definitions else schema
    filled: dict[str, Any] = _filled(whole, parts)
    return filled


def _filled(schema: Any, parts: list[dict[str, Any]]) -> Any:
    if isinstance(schema, list):
        return [_filled(item, parts) for item in schema]
    if not isinstance(schema, dict):
        return schema
    own = {key: _filled(item, parts) for key, item in schema.items() if key != _HINT}
    return parts[schema[_HINT]] | own if _HINT in schema else own
