"""Which JSON a class with fields or items has: its keys, and the annotations of its items."""

from collections import Counter, UserList, abc, deque
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from stepstream.channels.types.generics import substitute
from stepstream.channels.types.hints import (
    class_of,
    field_hints,
    has_fields,
    is_typeddict,
    known_field_hints,
    unwrap,
)
from stepstream.channels.types.plugin import JsonKeys
from stepstream.channels.types.registry import cached_by_class, load_plugins, plugin_of
from stepstream.channels.values.shapes import shape_of

_STANDARD_MODULES = frozenset({"builtins", "collections", "collections.abc", "types"})


@cached_by_class
def keys_of(cls: Any) -> JsonKeys:
    """The keys of the JSON object for a model or a TypedDict."""
    from_plugin = plugin_of(cls).json_keys(cls)
    if from_plugin is not None:
        return from_plugin
    shape = None if issubclass(cls, dict) else shape_of(cls)
    names = list(field_hints(cls) if shape is None else shape.fields() or ())
    written = dict(zip(names, getattr(cls, "__struct_encode_fields__", names), strict=True))
    read = {name: name for name in names} | {key: name for name, key in written.items()}
    computed = names_outside_init(cls) if hasattr(cls, "__post_init__") else frozenset()
    return JsonKeys(written, read, computed, serialized_fields(cls))


@cached_by_class
def serialized_fields(cls: type) -> frozenset[str]:
    """The fields whose annotations have a serializer, in a class that no plugin owns."""
    if not has_fields(cls) or plugin_of(cls).owns(cls):
        return frozenset()
    try:
        hints = known_field_hints(cls)
    except Exception:  # an annotation in text may be any expression
        return frozenset()
    return frozenset(name for name, hint in hints.items() if has_serializer(hint))


def serializer_in(hint: Any, marks: tuple[Any, ...]) -> Callable[[Any], Any] | None:
    """What writes the values of the bare type `hint`, if one of its `marks` is a serializer."""
    offers = (plugin.serializer(hint, marks) for plugin in (load_plugins() if marks else ()))
    return next(filter(None, offers), None)


def has_serializer(hint: Any) -> bool:
    """Whether `hint` has a serializer anywhere but in a model, which is asked in its turn."""
    pending, seen = [hint], dict[int, Any]()
    while pending:
        bare, marks = unwrap(pending.pop())
        if serializer_in(bare, marks) is not None:
            return True
        if id(bare) in seen or get_origin(bare) in (Literal, type, Callable):
            continue
        seen[id(bare)] = bare  # which keeps the id its own
        cls = class_of(bare)
        if cls is None or is_typeddict(cls) or not has_fields(cls):
            pending += get_args(bare)
        if cls is not None and is_typeddict(cls):
            pending += known_field_hints(cls).values()
    return False


def names_outside_init(cls: type) -> frozenset[str]:
    """The fields of a dataclass that its constructor does not take."""
    fields = getattr(cls, "__dataclass_fields__", {})
    return frozenset(name for name, field in fields.items() if not field.init)


def extra_items_of(cls: type) -> Any:
    """The annotation for the keys that a TypedDict does not list, if it has `extra_items`."""
    extra = getattr(cls, "__extra_items__", None)
    return None if type(extra).__name__.startswith("NoExtraItems") else extra


def tag_of(cls: type) -> dict[str, Any]:
    """The entry by which the JSON of a tagged Struct names its class. Empty for other classes."""
    config = getattr(cls, "__struct_config__", None)
    return {config.tag_field: config.tag} if config and config.tag_field else {}


def is_array_like(cls: type) -> bool:
    """Whether the JSON of a model is an array of its fields, as that of a named tuple is."""
    config = getattr(cls, "__struct_config__", None)
    return issubclass(cls, tuple) or bool(config and config.array_like)


def is_sequence(cls: type) -> bool:
    """Whether the JSON for an annotation of this class is an array of like items."""
    if issubclass(cls, list | tuple | set | frozenset | deque | UserList):
        return True
    return cls.__module__ == "collections.abc" and (issubclass(list, cls) or issubclass(set, cls))


def item_hints(hint: Any) -> tuple[Any, ...]:
    """The arguments of the standard collection that `hint` is, or is derived from.

    A subclass's own arguments may mean anything: for `class Index(dict[str, T])`, those of
    `Index[int]` are `(str, int)`.
    """
    cls = class_of(hint)
    assert cls is not None
    if cls is Counter:
        return (*get_args(hint), Any)[:1] + ((int | float,) if get_args(hint) else (Any,))
    if cls.__module__ in _STANDARD_MODULES:
        return get_args(hint)
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if issubclass(class_of(base) or object, abc.Iterable):
            variables = getattr(cls, "__parameters__", None) or getattr(base, "__parameters__", ())
            return item_hints(substitute(base, dict(zip(variables, get_args(hint), strict=False))))
    return ()


def is_fixed_tuple(hint: Any) -> bool:
    """Whether `hint` is a tuple with one annotation for each of its places."""
    args = get_args(hint)
    is_open = Ellipsis in args or any(map(_is_unpacked, args))
    return get_origin(hint) is tuple and bool(args) and not is_open


def item_hint(hint: Any) -> Any:
    """The annotation of every item of a collection that is no mapping and no fixed tuple."""
    args = [arg for arg in item_hints(hint) if arg is not Ellipsis]
    return args[0] if len(args) == 1 and not _is_unpacked(args[0]) else Any


def _is_unpacked(hint: Any) -> bool:
    """Whether `hint` stands for any number of places, as `*tuple[int, ...]` does."""
    is_starred = getattr(hint, "__unpacked__", False)
    return is_starred or getattr(get_origin(hint), "_name", None) == "Unpack"


def is_unconstrained(cls: type | None) -> bool:
    """Whether an annotation with this class takes any value, for all that can be seen of it."""
    if cls is None or cls is object:
        return True
    return getattr(cls, "_is_protocol", False) or cls.__module__ == "typing"
