"""Reads the validators that a class has as methods, and turns them into marks.

pydantic itself treats `@field_validator` as one more mark at the end of the field's annotation.
In that form, one field can be validated without the others, and the model without its fields.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from stepstream.channels.types.shape import Default
from stepstream.channels.types.validator import Declarations


@dataclasses.dataclass(frozen=True)
class MethodMark:
    """A validator that is a method. It equals the same method as a subclass has inherited it.

    Attributes:
        mode: "before", "after", "wrap" or "plain".
        method: The function as it was defined.
        function: What to call, bound to the class.
    """

    mode: str
    method: Any
    function: Callable[..., Any] = dataclasses.field(compare=False)


class _Method(NamedTuple):
    mark: MethodMark
    info: Any
    """The arguments of its decorator, in a class of pydantic's that tells which one that was."""


def declarations_of(cls: Any) -> Declarations | None:
    """What `cls` declares to pydantic, whose decorators any class with fields may use."""
    validates_itself = hasattr(cls, "__pydantic_decorators__")
    assigned = _assigned_fields(cls)
    methods = list(_methods_of_model(cls) if validates_itself else _methods_of_plain_class(cls))
    if not (validates_itself or assigned or methods or config_of(cls)):
        return None
    infos = getattr(cls, "__pydantic_fields__", assigned)
    fields: dict[str, tuple[Any, ...]] = {name: (info,) for name, info in assigned.items()}
    for mark, info in methods:
        named = getattr(info, "fields", ())
        for name in (infos or _annotated_names(cls)) if "*" in named else named:
            fields[name] = (*fields.get(name, ()), mark)
    whole = [mark for mark, info in methods if not hasattr(info, "fields")]
    validates_all = config_of(cls).get("validate_default", False)
    return Declarations(
        fields=fields,
        model=tuple(sorted(whole, key=lambda mark: mark.mode != "before")),
        defaults={name: _default_of(info) for name, info in assigned.items()},
        validated_defaults={
            name
            for name, info in infos.items()
            if (validates_all if info.validate_default is None else info.validate_default)
        },
        validates_itself=validates_itself,
        validates_assignment=validates_itself and config_of(cls).get("validate_assignment", False),
    )


def config_of(cls: Any) -> Mapping[str, Any]:
    """The pydantic settings of a class. Empty if it has none, or is None."""
    is_model = hasattr(cls, "__pydantic_fields_set__")
    return getattr(cls, "model_config" if is_model else "__pydantic_config__", None) or {}


def _annotated_names(cls: Any) -> list[str]:
    declared = getattr(cls, "__struct_fields__", None) or getattr(cls, "__dataclass_fields__", None)
    return list(declared or cls.__annotations__)


def _assigned_fields(cls: Any) -> dict[str, Any]:
    """The fields of a dataclass that are written as `name: type = Field(...)`."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {f.name: f.default for f in fields if type(f.default).__module__ == "pydantic.fields"}


def _default_of(info: Any) -> Default:
    if info.is_required() or getattr(info, "default_factory_takes_validated_data", False):
        return None
    return partial(info.get_default, call_default_factory=True)


def _methods_of_model(cls: Any) -> Iterator[_Method]:
    found = cls.__pydantic_decorators__
    for group in (
        found.field_validators,
        found.validators,
        found.root_validators,
        found.model_validators,
    ):
        for decorator in group.values():
            yield _method(getattr(cls, decorator.cls_var_name), decorator.func, decorator.info)


def _methods_of_plain_class(cls: Any) -> Iterator[_Method]:
    """Until pydantic takes a class up, its decorators leave a stand-in in each method's place."""
    for member in _members_of(cls).values():
        info = vars(member).get("decorator_info") if _is_stand_in(member) else None
        if "Validator" in type(info).__name__:  # and not a serializer or a computed field
            bound = member.wrapped.__get__(None, cls)
            yield _method(bound, member.shim(bound) if member.shim else bound, info)


def _is_stand_in(member: Any) -> bool:
    return type(member).__name__ == "PydanticDescriptorProxy"


def _members_of(cls: Any) -> dict[str, Any]:
    """The attributes that `cls` defines or inherits. A TypedDict's bases are not in its MRO."""
    members: dict[str, Any] = {}
    for base in reversed(vars(cls).get("__orig_bases__", ()) if issubclass(cls, dict) else ()):
        origin = getattr(base, "__origin__", base)
        members |= _members_of(origin) if isinstance(origin, type) else {}
    for base in reversed(cls.__mro__):
        members |= vars(base)
    return members


def _method(bound: Any, function: Callable[..., Any], info: Any) -> _Method:
    """The last two cases are the decorators of pydantic 1, which still work in pydantic 2."""
    if getattr(info, "each_item", False):
        function = partial(_on_each_item, function)
    elif type(info).__name__ == "RootValidatorDecoratorInfo" and info.mode == "after":
        function = partial(_on_fields, function)
    return _Method(MethodMark(info.mode, getattr(bound, "__func__", bound), function), info)


def _on_each_item(function: Callable[..., Any], value: Any, info: Any) -> Any:
    if isinstance(value, dict):
        return {key: function(item, info) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(function(item, info) for item in value)
    return None if value is None else function(value, info)


def _on_fields(function: Callable[..., Any], model: Any, info: Any) -> Any:
    fields, _ = function((dict(vars(model)), None), info)
    vars(model).update(fields)
    return model
