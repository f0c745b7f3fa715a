"""The shape of a pydantic model. It needs no import of pydantic."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property, lru_cache, partial
from itertools import repeat
from operator import attrgetter, is_
from typing import Any

from stepstream.channels.types.shape import Columns, Contents, Default, Shape
from stepstream.channels.values.comparing import same
from stepstream.channels.values.frozen import (
    ATOMS,
    FrozenAttributes,
    FrozenSet,
    seal_dict,
    seal_set,
)
from stepstream.channels.values.shapes import (
    columns_in_dicts,
    dicts_with,
    instances_with,
    setter_of,
)
from stepstream.channels.values.thawing import thaw

# A RootModel has no slots for these, so they may be among its fields, in a store too.
_HIDDEN = ("__pydantic_extra__", "__pydantic_private__")
_extra_of = attrgetter("__pydantic_extra__")
_private_of = attrgetter("__pydantic_private__")
_fields_set_of = attrgetter("__pydantic_fields_set__")


_NO_EXTRA = seal_dict({}, 0)


@lru_cache(maxsize=256)
def _frozen_set(names: frozenset[str]) -> FrozenSet:
    return seal_set(set(names), 0)


def _assigns_through_its_dict(cls: Any) -> bool:
    """Whether an assignment to a model calls a method of its `__dict__`, and comes from the user.

    pydantic runs a model's "after" validators even on an instance, and those often assign.
    """
    validators = cls.__pydantic_decorators__.model_validators.values()
    is_revalidated = any(validator.info.mode != "before" for validator in validators)
    return not (is_revalidated or cls.model_config.get("validate_assignment"))


class _PrivateAttributes(dict[str, Any]):
    """Those of a state object, with a copy of what they were when it was made."""

    __slots__ = ("at_first",)
    at_first: dict[str, Any]


def _plain_dict(private: dict[str, Any]) -> dict[str, Any]:
    return dict(private) if type(private) is _PrivateAttributes else private


def _differing(ours: Contents, theirs: Contents, names: Iterable[str]) -> str | None:
    """The first of `names` under which two dicts do not hold the same."""
    differing = (name for name in names if not same(ours.get(name, ...), theirs.get(name, ...)))
    return min(differing, default=None)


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
        self.has_hidden_parts = bool(cls.__private_attributes__)
        self._has_slots = not cls.__pydantic_root_model__
        slots = ("__dict__", "__pydantic_fields_set__", *_HIDDEN)
        self._setters = [setter_of(cls, name) for name in slots] if self._has_slots else []
        if self.mutable and self._has_slots and not self._caches and _assigns_through_its_dict(cls):
            self.guard = True

    def fields(self) -> dict[str, Default]:
        # Kept once the class is complete, as pydantic inspects each factory whenever it is asked.
        return dict(self._defaults) if self.cls.__pydantic_complete__ else self._read_defaults()

    @cached_property
    def _defaults(self) -> dict[str, Default]:
        return self._read_defaults()

    def _read_defaults(self) -> dict[str, Default]:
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
            contents["$private"] = _plain_dict(value.__pydantic_private__)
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
        return self._with_private_attributes if self.has_hidden_parts else self.build

    def _with_private_attributes(self, fields: Contents) -> Any:
        state = self.cls.model_construct(**fields)  # only pydantic can give them their defaults
        private = _PrivateAttributes(state.__pydantic_private__)
        private.at_first = thaw(dict(private))
        object.__setattr__(state, "__pydantic_private__", private)
        return state

    def hidden_change(self, state: Any) -> str | None:
        private = state.__pydantic_private__ or {}
        if isinstance(private, _PrivateAttributes):
            return _differing(private, private.at_first, private.keys() | private.at_first.keys())
        # A caller has made it. A default that is another each time gives nothing to go by.
        one, other = (self.cls.model_construct(**state.__dict__).__pydantic_private__ for _ in "12")
        steady = [name for name in private if not _differing(one, other, [name])]
        return _differing(private, one, steady)

    def columns(self, values: list[Any]) -> Columns | None:
        if any(map(_extra_of, values)) or not all(map(is_, map(_private_of, values), repeat(None))):
            return None
        return columns_in_dicts(self._names, values)

    def copies(self, values: list[Any], changed: Columns) -> list[Any]:
        extras: Iterable[Any] = map(dict, repeat(())) if self._takes_extra else repeat(None)
        sets = map(set, map(_fields_set_of, values))
        return self._instances(dicts_with(values, changed), sets, extras)

    def guarded_copies(self, values: list[Any], changed: Columns) -> list[Any]:
        sets = list(map(_fields_set_of, values))
        frozen_sets: Iterable[Any] = map(_frozen_set, map(frozenset, sets))
        if sets.count(sets[0]) == len(sets):
            frozen_sets = repeat(_frozen_set(frozenset(sets[0])))
        extras = repeat(_NO_EXTRA if self._takes_extra else None)
        return self._instances(dicts_with(values, changed, FrozenAttributes), frozen_sets, extras)

    def _instances(self, dicts: list[Any], sets: Iterable[Any], extras: Iterable[Any]) -> list[Any]:
        slots = {"__pydantic_extra__": extras, "__pydantic_private__": repeat(None)}
        return instances_with(
            self.cls,
            __dict__=dicts,
            __pydantic_fields_set__=sets,
            **(slots if self._has_slots else {}),
        )

    def put_on_guard(self, value: Any) -> None:
        assign = object.__setattr__
        assign(value, "__dict__", FrozenAttributes(value.__dict__))
        assign(value, "__pydantic_fields_set__", _frozen_set(frozenset(_fields_set_of(value))))
        if self._takes_extra and not value.__pydantic_extra__:
            assign(value, "__pydantic_extra__", _NO_EXTRA)

    def differ_unseen(self, ours: list[Any], theirs: list[Any]) -> bool:
        return list(map(_fields_set_of, ours)) != list(map(_fields_set_of, theirs))

    # For a model that is only its fields, what follows saves the cost of `open`.

    def _is_bare(self, value: Any) -> bool:
        return not (self._caches or value.__pydantic_extra__) and value.__pydantic_private__ is None

    def parts(self, value: Any) -> Collection[Any]:
        return value.__dict__.values() if self._is_bare(value) else super().parts(value)

    def map(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        if not (self.mutable and self._has_slots and self._is_bare(value)):
            return super().map(value, convert)
        fields = value.__dict__.copy()
        for name, part in fields.items():
            if type(part) not in ATOMS:
                fields[name] = convert(part)
        return self.with_attributes(value, fields)

    def with_attributes(self, value: Any, attributes: Contents) -> Any:
        copy = object.__new__(self.cls)
        set_dict, set_fields_set, set_extra, set_private = self._setters
        set_dict(copy, attributes)
        set_fields_set(copy, set(value.__pydantic_fields_set__))
        set_extra(copy, {} if self._takes_extra else None)
        set_private(copy, None)
        return copy

    def differ_only_in_attributes(self, copy: Any, value: Any) -> bool:
        is_bare = not copy.__pydantic_extra__ and copy.__pydantic_private__ is None
        return is_bare and copy.__pydantic_fields_set__ == value.__pydantic_fields_set__

    def comparable(self, a: Any, b: Any) -> tuple[Contents, Contents]:
        same_set = a.__pydantic_fields_set__ == b.__pydantic_fields_set__
        if same_set and self._is_bare(a) and self._is_bare(b):
            return a.__dict__, b.__dict__
        return super().comparable(a, b)
