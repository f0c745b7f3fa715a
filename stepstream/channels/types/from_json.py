"""Converts parsed JSON to the types that annotations declare.

`msgspec.convert` alone would drop unknown keys, and refuses unions that users write, so this
module walks the structure. It leaves a library's own types to its plugin, and the rest to
`scalars`. The JSON may come from anyone, so the time that this takes grows no faster than its size.
"""

from collections import abc
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import repeat
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from stepstream.channels.types.collisions import check_hashes
from stepstream.channels.types.hints import (
    class_of,
    describe,
    field_hints,
    has_fields,
    is_typeddict,
    members,
    unwrap,
)
from stepstream.channels.types.layout import (
    extra_items_of,
    is_array_like,
    is_fixed_tuple,
    is_sequence,
    is_unconstrained,
    item_hint,
    item_hints,
    keys_of,
    names_outside_init,
    tag_of,
)
from stepstream.channels.types.misfit import Misfit
from stepstream.channels.types.numbers import ExactFloat, parse_json, plain_json
from stepstream.channels.types.registry import load_plugins, plugin_of
from stepstream.channels.types.scalars import (
    PLAIN,
    Converter,
    bounded,
    scalar_converter,
    wrong_type,
)
from stepstream.channels.values.freezing import TOO_DEEP
from stepstream.errors import did_you_mean


def from_json(hint: Any, data: Any, path: str, state: type | None = None) -> Any:
    """`data` as a value of type `hint`. Raises ValueError, with a message that starts at `path`.

    `state` is the state class, if `hint` is that of one of its fields. The constraints and
    validators in `Annotated` are then left out, because they run when the field is written.
    """
    try:
        return _Conversion(state is None, state).converter(hint)(data)
    except Misfit as misfit:
        raise ValueError(path + misfit.explain()) from None
    except RecursionError:
        raise ValueError(f"{path} {TOO_DEEP}") from None
    except TypeError as error:  # such as a list among a set's members
        raise ValueError(f"{path} cannot be {describe(hint)}: {error}") from None


class _Layout(NamedTuple):
    """How to make one class from JSON."""

    fields: dict[str, tuple[str, Converter]]
    """By each key that JSON may have for it, a field's name and converter."""
    other: Converter | None
    """The converter for any other key, if the class takes those."""
    order: list[str]
    """The keys as they are written."""
    computed: frozenset[str]
    tag: dict[str, Any]
    make: Callable[..., Any]


class _Conversion:
    """The conversion of one value. It reads each annotation once, however many items have it."""

    def __init__(self, applies_marks: bool, state: type | None, is_exact: bool = False) -> None:
        self._applies_marks, self._state = applies_marks, state
        self._plugins = load_plugins()
        # A state's library may be lenient, which would let the wrong member of a union fit.
        self._in_unions = self if state is None or is_exact else _Conversion(False, state, True)
        self._lenient_state = None if is_exact else state
        self._converters: dict[int, tuple[Any, Converter]] = {}
        """By the id of the annotation, which is held so that the id stays its own."""
        self._layouts: dict[int, _Layout] = {}
        self._tried: dict[tuple[int, int], Any] | None = None
        """Inside a union: the value or error that each inner union made of each container.

        Without it, every member of a recursive union would convert the same children again, and
        the time would double with each level.
        """

    def converter(self, hint: Any) -> Converter:
        if id(hint) not in self._converters:
            self._converters[id(hint)] = (hint, self._choose(hint))
        return self._converters[id(hint)][1]

    def _choose(self, hint: Any) -> Converter:
        bare, marks = unwrap(hint)
        marks = marks if self._applies_marks else ()
        readers = (plugin.reader(bare, marks, self._lenient_state) for plugin in self._plugins)
        reader = next(filter(None, readers), None)
        convert = self._by_class(bare) if reader is None else partial(_by_plugin, reader)
        bounds = [mark for mark in marks if isinstance(mark, msgspec.Meta)]
        return partial(bounded, convert, bounds) if bounds else convert

    def _by_class(self, hint: Any) -> Converter:
        cls, own_rule = class_of(hint), self._own_rule(hint)
        if cls is None or not plugin_of(cls).owns(cls):
            return own_rule

        def convert(data: Any) -> Any:
            value = _by_plugin(partial(plugin_of(cls).from_json, cls), plain_json(data))
            return own_rule(data) if value is NotImplemented else value

        return convert

    def _own_rule(self, hint: Any) -> Converter:
        options, cls = members(hint), class_of(hint)
        if len(options) > 1:
            real = [option for option in options if option not in (type(None), msgspec.UnsetType)]
            return partial((self._in_unions if len(real) > 1 else self)._union, hint, real)
        if isinstance(hint, TypeVar) and hint.__bound__ is not None:
            return self.converter(hint.__bound__)
        if get_origin(hint) is Literal:
            return scalar_converter(hint)
        if cls is None or is_unconstrained(cls) or cls is abc.Hashable:
            return plain_json
        if has_fields(cls):
            return partial(self._model, hint, cls)
        if issubclass(cls, abc.Mapping):
            return partial(self._mapping, hint, cls, *(*item_hints(hint), Any, Any)[:2])
        if is_fixed_tuple(hint):
            return partial(self._fixed_tuple, hint, get_args(hint))
        if is_sequence(cls):
            return partial(self._sequence, hint, cls, item_hint(hint))
        return scalar_converter(hint)

    def _sequence(self, hint: Any, cls: Any, item: Any, data: Any) -> Any:
        if not isinstance(data, list | tuple | set | frozenset):
            raise wrong_type(hint, data)
        if item in PLAIN and set(map(type, data)) <= {item}:
            items = list(data)
        elif item is Any:
            items = plain_json(list(data))
        else:
            items = _items(repeat(self.converter(item)), data)
        if issubclass(cls, abc.Set):
            check_hashes(items)
            return set(items) if issubclass(set, cls) else cls(items)
        return items if isinstance(items, cls) else cls(items)

    def _fixed_tuple(self, hint: Any, items: tuple[Any, ...], data: Any) -> Any:
        if not isinstance(data, list | tuple) or len(data) != len(items):
            raise wrong_type(hint, data)
        return tuple(_items(map(self.converter, items), data))

    def _mapping(self, hint: Any, cls: Any, key: Any, item: Any, data: Any) -> Any:
        if not isinstance(data, dict):
            raise wrong_type(hint, data)
        keys = list(data)
        if key is not Any and (key is not str or set(map(type, keys)) != {str}):
            keys = [_key(self.converter(key), given) for given in data]
            check_hashes(keys)
        if item is Any or (item in PLAIN and set(map(type, data.values())) <= {item}):
            converted = dict(zip(keys, plain_json(list(data.values())), strict=True))
        else:
            convert, converted = self.converter(item), {}
            for new_key, (given, value) in zip(keys, data.items(), strict=True):
                try:
                    converted[new_key] = convert(value)
                except Misfit as misfit:
                    raise misfit.in_item(given) from None
        if isinstance(converted, cls):
            return converted
        if cls is MappingProxyType:
            return cls(converted)
        mapping = cls()
        mapping.update(converted)
        return mapping

    def _model(self, hint: Any, cls: Any, data: Any) -> Any:
        if id(hint) not in self._layouts:
            self._layouts[id(hint)] = self._layout_of(hint, cls)
        known, other, order, computed, tag, make = self._layouts[id(hint)]
        if isinstance(data, list | tuple) and is_array_like(cls) and len(data) <= len(order):
            data = dict(zip(order, data, strict=False))
        elif type(data) is cls:
            return data
        elif not isinstance(data, dict):
            raise wrong_type(hint, data)
        fields = {}
        for key, value in data.items():
            name, convert = known.get(key, (key, other))
            if convert is not None:
                try:
                    fields[name] = convert(value)
                except Misfit as misfit:
                    raise misfit.in_field(key) from None
            elif key not in computed and (key, value) not in tag.items():
                raise Misfit(partial(_no_field, key, [k for k in order if k in known]))
        try:
            return make(**fields)
        except TypeError as error:
            words = f" is not a whole {cls.__name__}: {error}"
        except ValueError as error:  # the refusal of its own `__post_init__`
            words = f": {error}"
        raise Misfit(lambda: words)

    def _layout_of(self, hint: Any, cls: Any) -> _Layout:
        hints, keys, tag = field_hints(hint), keys_of(cls), tag_of(cls)
        if self._state is not None and not plugin_of(cls).owns(cls):
            renamed = plugin_of(self._state).json_keys(cls, self._state)
            keys = keys if renamed is None else keys._replace(read=renamed.read)
        known = {
            key: (name, self.converter(hints[name]))
            for key, name in keys.read.items()
            if key not in keys.computed and name in hints
        }
        later = names_outside_init(cls)
        make = dict if is_typeddict(cls) else partial(_assigning, cls, later) if later else cls
        extra = extra_items_of(cls)
        other = None if extra is None else self.converter(extra)
        return _Layout(known, other, [*tag, *keys.written.values()], keys.computed, tag, make)

    def _union(self, hint: Any, options: list[Any], data: Any) -> Any:
        if type(data) in members(hint) and not isinstance(data, dict | list):
            return data
        if type(data) is ExactFloat and float in options:
            return float(data)
        if type(data) in options:
            return plain_json(data)
        if len(options) == 1:
            return self.converter(options[0])(data)
        if not isinstance(data, dict | list):
            return self._first_that_fits(hint, members(hint), data)
        if self._tried is None:
            self._tried = {}
            try:
                return self._first_that_fits(hint, options, data)
            finally:
                self._tried = None
        key = (id(hint), id(data))
        if key not in self._tried:
            try:
                self._tried[key] = self._first_that_fits(hint, options, data)
            except ValueError as error:
                self._tried[key] = error
        if isinstance(self._tried[key], ValueError):
            raise self._tried[key]
        return self._tried[key]

    def _first_that_fits(self, hint: Any, options: Iterable[Any], data: Any) -> Any:
        """If none does, the error is that of the first option which has the right kind."""
        closest = None
        for option in options:
            try:
                return self.converter(option)(data)
            except ValueError as error:  # a misfit, or the refusal of a class's own constructor
                if closest is None and not (isinstance(error, Misfit) and error.is_wrong_type):
                    closest = error.with_traceback(None)
        raise closest or wrong_type(hint, data)


def _by_plugin(read: Converter, data: Any) -> Any:
    try:
        return read(data)
    except Misfit:
        raise
    except ValueError as error:
        words = f": {error}"
        raise Misfit(lambda: words) from None


def _assigning(cls: type, later: frozenset[str], /, **fields: Any) -> Any:
    """Make a dataclass, and then assign the fields that its constructor does not take."""
    value = cls(**{name: part for name, part in fields.items() if name not in later})
    for name in later.intersection(fields):
        object.__setattr__(value, name, fields[name])
    return value


def _key(convert: Converter, text: Any) -> Any:
    """A key whose own JSON is no string, such as a number or a tuple, is that JSON as a string."""
    try:
        return convert(text)
    except Misfit as misfit:
        with suppress(msgspec.DecodeError, ValueError, TypeError):
            return convert(parse_json(text))
        raise misfit.in_key(text) from None


def _items(converters: Iterable[Converter], data: Iterable[Any]) -> list[Any]:
    items: list[Any] = []
    try:
        for convert, item in zip(converters, data, strict=False):
            items.append(convert(item))
    except Misfit as misfit:
        raise misfit.in_item(len(items)) from None
    return items


def _no_field(key: str, names: Iterable[str]) -> str:
    return f" has no field {key!r}. {did_you_mean(key, names)}"
