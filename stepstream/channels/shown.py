"""The JSON of a state's single fields, where its class gives them aliases or serializers.

An update is a plain dict, so its JSON would know nothing of those, and show what they mask.
"""

from collections.abc import Mapping
from typing import Any

from stepstream.channels.reducers import Overwrite, Writes
from stepstream.channels.schema import Schema, Update
from stepstream.channels.types.checks import NOTHING
from stepstream.channels.types.layout import keys_of, serialized_fields
from stepstream.channels.types.serializers import serialized
from stepstream.channels.types.to_json import fields_in_json


def field_in_json(schema: Schema[Any], values: Mapping[str, Any], name: str) -> Any:
    """What stands for a field in the JSON of the state. `NOTHING` if that leaves it out."""
    keys = keys_of(schema.cls)
    if name not in values or name not in keys.written:
        return NOTHING
    if name not in keys.custom:
        return values[name]
    if name in serialized_fields(schema.cls):
        return serialized(schema.cls, {name: values[name]}).get(name, NOTHING)
    return (fields_in_json(schema.make(dict(values))) or {}).get(keys.written[name], NOTHING)


class ShownUpdate(dict[str, Any]):
    """An update in a stream, which knows the state that it was made for."""

    __slots__ = ("_schema", "_values")

    def __init__(self, update: Update, schema: Schema[Any], values: Mapping[str, Any]) -> None:
        super().__init__(update)
        self._schema, self._values = schema, values

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def in_json(self) -> dict[str, Any]:
        """The update with the keys and the values that the JSON of the state would have."""
        keys = keys_of(self._schema.cls).written
        shown = {keys[name]: self._write(name, self[name]) for name in self if name in keys}
        return {key: write for key, write in shown.items() if write is not NOTHING}

    def _write(self, name: str, write: Any) -> Any:
        if type(write) is Writes:
            writes = (self._write(name, each) for each in write.values)
            return Writes(tuple(each for each in writes if each is not NOTHING))
        if type(write) is Overwrite:
            value = self._write(name, write.value)
            return value if value is NOTHING else Overwrite(value)
        others = {other: self[other] for other in self.keys() - self._schema.reducers.keys()}
        return field_in_json(self._schema, {**self._values, **others, name: write}, name)
