"""A tool's JSON Schema in the plain form that every provider takes.

Providers read different parts of JSON Schema, and most skip the rest in silence: Ollama follows no
`$ref`, and Gemini shows choices that have no `type` as an empty object. So references are written
out, and each construct becomes its nearest plain one. Where that is looser than the original, a
description says the rest. A tool's arguments are checked against its own types in any case.
"""

import json
from collections import Counter
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

# Writing references out can double a schema at each level, so it stops after this many.
_MOST_REFERENCES = 500
_MOST_NESTED_REFERENCES = 16
# A type that contains itself is shown this many levels deep.
_MOST_REPEATS = 2
_DROPPED = frozenset({"$anchor", "$comment", "$defs", "$id", "$schema", "definitions"})
_TYPE_NAMES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


def plain_schema(schema: Schema) -> Schema:
    """The plain form of the schema of a tool's parameters. The argument is not changed."""
    plain = _Inliner(schema).plain(schema)
    # The root must be one object, so that of a union has the properties of all its members.
    for member in plain.pop("anyOf", ()):
        plain["properties"] = member.get("properties", {}) | plain.get("properties", {})
    return {"type": "object", "properties": {}} | plain


def with_typed_choices(schema: Schema) -> Schema:
    """The schema with the `type` of its `enum`, or as a union if the choices have several."""
    if "type" in schema or not isinstance(schema.get("enum"), list) or not schema["enum"]:
        return schema
    by_type: dict[str, list[Any]] = {}
    for choice in schema["enum"]:
        by_type.setdefault(_TYPE_NAMES.get(type(choice), "string"), []).append(choice)
    if len(by_type) == 1:
        return {"type": next(iter(by_type)), **schema}
    members = [
        {"type": name} if name == "null" else {"type": name, "enum": choices}
        for name, choices in by_type.items()
    ]
    return {key: value for key, value in schema.items() if key != "enum"} | {"anyOf": members}


class _Inliner:
    """Rewrites the schemas within one root, whose definitions they refer to."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._open: Counter[str] = Counter()
        self._followed = 0

    def plain(self, given: Any) -> Schema:
        if not isinstance(given, dict):  # `true`, which allows anything
            return {}
        schema = {key: value for key, value in given.items() if key not in _DROPPED}
        bases = [self._follow(schema.pop("$ref"))] if isinstance(schema.get("$ref"), str) else []
        bases += map(self.plain, schema.pop("allOf", ()))
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        if "oneOf" in schema:
            schema["anyOf"] = schema.pop("oneOf")
        schema.pop("discriminator", None)  # it maps to references, and the tags say the same
        self._rewrite_children(schema)
        for base in reversed(bases):
            schema = _merged(base, schema)
        if schema.get("type") == "array":
            schema.setdefault("items", {})  # OpenAI refuses an array without it
        choices = schema.get("enum")
        if isinstance(choices, list) and any(type(choice) in (int, float) for choice in choices):
            _add_note(schema, f"One of: {json.dumps(choices)}.")  # Gemini is shown only strings
        return with_typed_choices(schema)

    def _rewrite_children(self, schema: Schema) -> None:
        for key in "properties", "patternProperties":
            if isinstance(schema.get(key), dict):
                schema[key] = {name: self.plain(inner) for name, inner in schema[key].items()}
        for key in "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else":
            if isinstance(schema.get(key), dict):
                schema[key] = self.plain(schema[key])
        if "anyOf" in schema:
            members = map(self.plain, schema["anyOf"])
            schema["anyOf"] = [inner for member in members for inner in _members(member)]
        if isinstance(schema.get("items"), list):  # a tuple, as older drafts write it
            schema["prefixItems"] = schema.pop("items")
            schema["items"] = schema.pop("additionalItems", False)
        if "prefixItems" in schema:
            self._rewrite_tuple(schema)
        elif "items" in schema:
            schema["items"] = self.plain(schema["items"])

    def _rewrite_tuple(self, schema: Schema) -> None:
        places = [self.plain(place) for place in schema.pop("prefixItems")]
        rest = schema.get("items")
        kinds: list[Schema] = []
        for kind in [*places, self.plain(rest)] if isinstance(rest, dict) else places:
            kinds += [member for member in _members(kind) if member not in kinds]
        if rest is False:
            schema.setdefault("maxItems", len(places))
        if len(kinds) > 1:
            order = ", ".join(str(p.get("title") or p.get("type") or "any") for p in places)
            _add_note(schema, f"The items, in order: {order}.")
            schema["items"] = {"anyOf": kinds}
        else:
            schema["items"] = kinds[0] if kinds else {}

    def _follow(self, reference: str) -> Schema:
        target = self._find(reference)
        self._followed += 1
        is_too_deep = self._open.total() >= _MOST_NESTED_REFERENCES
        if (
            is_too_deep
            or self._followed > _MOST_REFERENCES
            or self._open[reference] >= _MOST_REPEATS
        ):
            name = target.get("title") or reference.rpartition("/")[2].strip("#") or "root"
            outline = {key: target[key] for key in ("type", "enum") if key in target}
            return outline | {"description": f"Another {name}, in the same form."}
        self._open[reference] += 1
        plain = self.plain(target)
        self._open[reference] -= 1
        return plain

    def _find(self, reference: str) -> Schema:
        """What a JSON pointer leads to. One that leads out of the schema allows anything."""
        document, *steps = reference.split("/")
        target: Any = self._root if document == "#" else {}
        for step in steps:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = target.get(key) if isinstance(target, dict) else None
        return target if isinstance(target, dict) else {}


def _add_note(schema: Schema, note: str) -> None:
    description = schema.get("description") or ""
    if note not in description:
        schema["description"] = f"{description} {note}".strip()


def _members(schema: Schema) -> list[Schema]:
    """The members of a bare union, or else the schema itself."""
    return list(schema["anyOf"]) if schema.keys() == {"anyOf"} else [schema]


def _merged(base: Schema, schema: Schema) -> Schema:
    """One schema for what fits both. Where they differ, `schema` is the more particular."""
    merged = base | schema
    if "properties" in base and "properties" in schema:
        merged["properties"] = base["properties"] | schema["properties"]
    if "required" in base and "required" in schema:
        merged["required"] = list(dict.fromkeys([*base["required"], *schema["required"]]))
    return merged
