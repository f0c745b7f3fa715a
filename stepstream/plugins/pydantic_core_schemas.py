"""Reads core schemas, the trees of dicts in which pydantic says how it treats a type."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stepstream.channels.types.plugin import JsonKeys
from stepstream.plugins.pydantic_hints import is_stepstreams

CoreSchema = dict[str, Any]

NOT_FOR_JSON = frozenset({"config", "default", "metadata", "python_schema", "serialization"})
"""The entries of a schema that hold no schema for JSON input, though they may look like one."""

CLASSES = ("model", "dataclass", "typed-dict")
_TABLES = ("model-fields", "dataclass-args", "typed-dict")
_SERIALIZING = ("serialization_alias", "serialization_exclude", "serialization_exclude_if")


def is_schema(node: Any) -> bool:
    return type(node) is dict and isinstance(node.get("type"), str)


def wrapped(schema: CoreSchema) -> list[CoreSchema]:
    """The schemas to which `schema` may hand all of its input."""
    choices = schema.get("choices", ())
    choices = choices.values() if isinstance(choices, dict) else choices
    inner = [schema[key] for key in ("schema", "json_schema", "lax_schema") if key in schema]
    inner += [choice[0] if type(choice) is tuple else choice for choice in choices]
    return [*filter(is_schema, inner), *schema.get("steps", ())[:1]]


def item_schemas(schema: CoreSchema) -> list[CoreSchema]:
    """The schema of a collection's items. A tuple has one for each place."""
    items = schema.get("items_schema", [])
    return items if isinstance(items, list) else [items]


def fields_of(schema: CoreSchema) -> dict[str, CoreSchema]:
    """The fields by name, if `schema` lists those of a model, a dataclass or a TypedDict."""
    if schema["type"] == "dataclass-args":
        return {field["name"]: field for field in schema["fields"]}
    return schema["fields"] if schema["type"] in ("model-fields", "typed-dict") else {}


def key_written(name: str, field: CoreSchema) -> str:
    return str(field.get("serialization_alias", name))


def keys_read(name: str, field: CoreSchema) -> list[str]:
    """The field's name, and each of its aliases that is one key and no longer path."""
    alias = field.get("validation_alias", name)
    paths = [[alias]] if isinstance(alias, str) else alias if type(alias[0]) is list else [alias]
    return [name, *(path[0] for path in paths if len(path) == 1)]


def computed_keys(schema: CoreSchema) -> set[str]:
    return {each.get("alias", each["property_name"]) for each in schema.get("computed_fields", ())}


def nodes_in(node: Any, into_models: bool = True) -> Iterator[CoreSchema]:
    """Every schema in `node`. References are not followed."""
    if type(node) in (list, tuple):
        for item in node:
            yield from nodes_in(item, into_models)
    elif is_schema(node):
        if into_models or node["type"] != "model":
            yield node
            yield from nodes_in([v for k, v in node.items() if k not in NOT_FOR_JSON], into_models)
    elif type(node) is dict:
        yield from nodes_in(list(node.values()), into_models)


def definitions_in(root: Any) -> dict[str, CoreSchema]:
    return {node["ref"]: node for node in nodes_in(root) if "ref" in node}


def has_serializer(schema: CoreSchema) -> bool:
    """Whether `schema` has a serializer, other than pydantic's or ours for a built-in type."""
    serializer = schema.get("serialization")
    if serializer is None or serializer["type"] == "any":
        return False
    if is_stepstreams(serializer.get("function")):
        return False
    module = getattr(serializer.get("function"), "__module__", None)
    return not str(module).startswith("pydantic._internal.")


def class_schema(cls: Any, within: Any = None) -> CoreSchema | None:
    """The schema of a class itself, inside those of its validators. None if it has none.

    That of a plain dataclass or a TypedDict is found `within` a model that has it in a field.
    """
    owner = within or cls
    if not owner.__pydantic_complete__ and hasattr(owner, "model_rebuild"):
        owner.model_rebuild(raise_errors=False)
    nodes = nodes_in(owner.__pydantic_core_schema__)
    return next(
        (node for node in nodes if node["type"] in CLASSES and node.get("cls") is cls), None
    )


def table_in(schema: CoreSchema | None) -> CoreSchema | None:
    """The part of a class's schema that lists its fields."""
    return next((node for node in nodes_in(schema) if node["type"] in _TABLES), None)


def keys_in(table: CoreSchema, custom: Iterable[str] = ()) -> JsonKeys:
    fields = fields_of(table)
    shown = {name: f for name, f in fields.items() if not f.get("serialization_exclude")}
    written = {name: key_written(name, field) for name, field in shown.items()}
    read = {key: name for name, key in written.items()} | {name: name for name in fields}
    read |= {key: name for name, field in fields.items() for key in keys_read(name, field)[1:]}
    return JsonKeys(written, read, frozenset(computed_keys(table)), frozenset(custom))


def is_custom_dataclass(cls: Any) -> bool:
    """Whether `cls` is a pydantic dataclass whose JSON is not simply that of its fields."""
    if not hasattr(cls, "__dataclass_fields__") or "__pydantic_core_schema__" not in vars(cls):
        return False
    schema = class_schema(cls)
    if schema is None or has_own_formats(schema):
        return schema is not None
    return _is_custom(schema, definitions_in(cls.__pydantic_core_schema__), set(), _has_own_rule)


def _has_own_rule(schema: CoreSchema) -> bool:
    """`has_serializer`, but not for a URL or a secret, which is written alike wherever it is."""
    function = schema.get("serialization", {}).get("function")
    name = f"{getattr(function, '__module__', '')}.{getattr(function, '__name__', '')}"
    is_by_value = name.startswith(("pydantic.networks.", "pydantic.types._serialize_secret"))
    return has_serializer(schema) and not is_by_value


def is_written_whole(model: CoreSchema) -> bool:
    """Whether a model's JSON is something other than an object of its fields."""
    return bool(model.get("root_model")) or has_serializer(model)


def keys_of_model(cls: Any) -> JsonKeys:
    """The keys of a model's JSON, and the fields that only pydantic can write."""
    model = class_schema(cls)
    table = table_in(model)
    if model is None or table is None or model.get("root_model"):
        names = {name: name for name in cls.model_fields}
        return JsonKeys(names, names, custom=frozenset(names if model else ()))
    fields, definitions = fields_of(table), definitions_in(cls.__pydantic_core_schema__)
    is_all_custom = has_serializer(model) or has_own_formats(model)
    custom = [
        name
        for name, field in fields.items()
        if is_all_custom
        or "serialization_exclude_if" in field
        or _is_custom(field["schema"], definitions, set())
    ]
    return keys_in(table, custom)


def has_own_formats(model: CoreSchema) -> bool:
    """Whether a model's config chooses how bytes, times or the like are written."""
    return any(key.startswith(("ser_json_", "val_json_")) for key in model.get("config", ()))


def _is_custom(
    schema: CoreSchema,
    definitions: dict[str, CoreSchema],
    seen: set[str],
    is_special: Callable[[CoreSchema], bool] = has_serializer,
) -> bool:
    """A model inside `schema` does not count, because it is asked for its JSON in its turn."""
    for node in nodes_in(schema, into_models=False):
        if is_special(node) or computed_keys(node) or any(map(node.get, _SERIALIZING)):
            return True
        reference = node.get("schema_ref")
        if reference is not None and reference not in seen:
            seen.add(reference)
            if _is_custom(definitions.get(reference, {}), definitions, seen, is_special):
                return True
    return False
