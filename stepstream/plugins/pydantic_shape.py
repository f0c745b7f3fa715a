"""The shape of a pydantic model. It needs no import of pydantic."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import repeat
from operator import attrgetter, is_
from typing import Any

from stepstream.channels.types.shape import Columns, Contents, Default, Shape
from stepstream.channels.values.frozen import for_each
from stepstream.channels.values.shapes import columns_in_dicts, copies_by_dict

# A RootModel has no slots for these, so they may be among its fields, in a store too.
_HIDDEN = ("__pydantic_extra__", "__pydantic_private__")
_extra_of = attrgetter("__pydantic_extra__")
_private_of = attrgetter("__pydantic_private__")
_fields_set_of = attrgetter("__pydantic_fields_set__")


class PydanticShape(Shape):
    """Opens a model into its fields, and what pydantic keeps beside them.

    "$set" names the fields that were set, unless all were. "$extra" and "$private" hold the extra
    fields and the private attributes, if there are any.
    """

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.mutable = not cls.model_config.get("frozen", False)
        self._names = frozenset(cls.model_fields)
        self._takes_extra = cls.model_config.get("extra") == "allow"
        self._has_slots = not cls.__pydantic_root_model__

    def fields(self) -> dict[str, Default]:
        return {
            name: None
            if field.is_required() or getattr(field, "default_factory_takes_validated_data", False)
            else partial(field.get_default, call_default_factory=True)
            for name, field in self.cls.model_fields.items()
        }

    def allows(self, name: str) -> bool:
        return name.startswith("$") or name in _HIDDEN

    def open(self, value: Any) -> Contents:
        contents = self._without_caches(value.__dict__.copy())
        if value.__pydantic_fields_set__ != self._names:
            contents["$set"] = ",".join(sorted(value.__pydantic_fields_set__))
        if value.__pydantic_extra__:
            contents["$extra"] = value.__pydantic_extra__
        if value.__pydantic_private__ is not None:
            contents["$private"] = value.__pydantic_private__
        return contents

    def build(self, contents: Contents) -> Any:
        fields = dict(contents)
        for name in _HIDDEN:
            fields.pop(name, None)
        was_set = fields.pop("$set", None)
        names = self._names if was_set is None else filter(None, was_set.split(","))
        extra = fields.pop("$extra", {} if self._takes_extra else None)
        value, assign = object.__new__(self.cls), object.__setattr__
        private = fields.pop("$private", None)
        assign(value, "__dict__", fields)
        assign(value, "__pydantic_fields_set__", set(names))
        if self._has_slots:
            assign(value, "__pydantic_extra__", extra)
        if self._has_slots or private is not None:
            assign(value, "__pydantic_private__", private)
        return value

    def constructor(self) -> Callable[[Contents], Any]:
        cls = self.cls
        if cls.__private_attributes__:  # only pydantic knows how to give these their defaults
            return lambda fields: cls.model_construct(**fields)
        return self.build

    def columns(self, values: list[Any]) -> Columns | None:
        if any(map(_extra_of, values)) or not all(map(is_, map(_private_of, values), repeat(None))):
            return None
        return columns_in_dicts(self._names, values)

    def copies(self, values: list[Any], changed: Columns) -> list[Any]:
        copies = copies_by_dict(self.cls, values, changed)
        hidden: dict[str, Iterable[Any]] = {
            "__pydantic_fields_set__": map(set, map(_fields_set_of, values))
        }
        if self._has_slots:
            extras: Iterable[Any] = map(dict, repeat(())) if self._takes_extra else repeat(None)
            hidden |= {"__pydantic_extra__": extras, "__pydantic_private__": repeat(None)}
        for name, column in hidden.items():
            for_each(object.__setattr__, copies, repeat(name), column)
        return copies

    def differ_unseen(self, ours: list[Any], theirs: list[Any]) -> bool:
        return list(map(_fields_set_of, ours)) != list(map(_fields_set_of, theirs))

    # For a model that is only its fields, what follows saves the cost of `open`.

    def _is_bare(self, value: Any) -> bool:
        return not (self._caches or value.__pydantic_extra__) and value.__pydantic_private__ is None

    def parts(self, value: Any) -> Collection[Any]:
        return value.__dict__.values() if self._is_bare(value) else super().parts(value)

    def comparable(self, a: Any, b: Any) -> tuple[Contents, Contents]:
        same_set = a.__pydantic_fields_set__ == b.__pydantic_fields_set__
        if same_set and self._is_bare(a) and self._is_bare(b):
            return a.__dict__, b.__dict__
        return super().comparable(a, b)
