"""Converts parsed JSON to the types that annotations declare.

`msgspec.convert` alone would drop unknown keys, and refuses unions that users write, so this
module walks the structure and leaves the scalars to msgspec. The JSON may come from anyone, so the
time that this takes grows no faster than its size.
"""

from collections import abc, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, get_args

import msgspec

from stepstream.channels.schema import Schema
from stepstream.channels.types.hints import (
    class_of,
    describe,
    describe_value,
    field_hints,
    has_fields,
    is_typeddict,
    members,
    unwrap,
)
from stepstream.channels.types.misfit import Misfit
from stepstream.channels.types.registry import load_plugins, plugin_of
from stepstream.channels.values.freezing import TOO_DEEP
from stepstream.errors import UpdateError, did_you_mean

Converter = Callable[[Any], Any]

_PLAIN = (str, int, float, bool)
_SPARE_COMPARISONS = 500_000
_COMPARISONS_PER_KEY = 20


def from_json(hint: Any, data: Any, path: str) -> Any:
    """`data` as a value of type `hint`. Raises ValueError, with a message that starts at `path`."""
    try:
        return _Conversion().converter(hint)(data)
    except Misfit as misfit:
        raise ValueError(path + misfit.explain()) from None
    except RecursionError:
        raise ValueError(f"{path} {TOO_DEEP}") from None
    except TypeError as error:  # such as a list among a set's members
        raise ValueError(f"{path} cannot be {describe(hint)}: {error}") from None


def update_from_json(schema: Schema[Any], data: Any) -> dict[str, Any]:
    """A JSON object as an update. Unknown keys stay, for the caller to refuse."""
    if not isinstance(data, dict):
        raise UpdateError(f"The input must be a JSON object, not {describe_value(data)}.")
    update = dict(data)
    for name in data.keys() & schema.fields.keys():
        field = schema.fields[name]
        if field.reducer is not None and field.reducer.reads_json:
            continue
        is_raw = name in schema.raw_fields  # its validators convert it
        if is_raw and field.reducer is None:
            continue
        try:
            update[name] = from_json(field.hint, data[name], name)
        except ValueError as error:
            # A reducer may take another type than it gives, so its result is checked instead.
            if not is_raw and (field.reducer is None or type(data[name]) is class_of(field.hint)):
                raise UpdateError(f"The input does not fit {name!r}: {error}") from None
    return update


class _Layout(NamedTuple):
    """How to make one class from a JSON object."""

    fields: dict[str, tuple[str, Converter]]
    """By its key in JSON, each field's name and converter."""
    tag: tuple[str, Any] | None
    make: Callable[..., Any]


class _Conversion:
    """The conversion of one value. It reads each annotation once, however many items have it."""

    def __init__(self) -> None:
        self._converters: dict[int, tuple[Any, Converter]] = {}
        """By the id of the annotation, which is held so that the id stays its own."""
        self._layouts: dict[type, _Layout] = {}
        self._tried: dict[tuple[int, int], Any] | None = None
        """Inside a union: the value or error that each inner union made of each container.

        Without it, every member of a recursive union would convert the same children again, and
        the time would double with each level.
        """

    def converter(self, hint: Any) -> Converter:
        if id(hint) not in self._converters:
            self._converters[id(hint)] = (hint, self._choose(unwrap(hint)[0]))
        return self._converters[id(hint)][1]

    def _choose(self, hint: Any) -> Converter:
        options = members(hint)
        if len(options) > 1:
            real = [option for option in options if option is not type(None)]
            return partial(self._union, hint, options, real)
        cls = class_of(hint)
        if cls is None:
            return partial(_scalar, hint)
        own_rule = self._own_rule(hint, cls)
        return partial(_by_plugin, cls, own_rule) if plugin_of(cls).owns(cls) else own_rule

    def _own_rule(self, hint: Any, cls: type) -> Converter:
        args = get_args(hint)
        if has_fields(cls):
            return partial(self._model, hint, cls)
        if issubclass(cls, abc.Mapping):
            return partial(self._mapping, hint, cls, *(*args, Any, Any)[:2])
        if cls is tuple and args and args[-1] is not Ellipsis:
            return partial(self._fixed_tuple, hint, args)
        if _is_sequence(cls):
            return partial(self._sequence, hint, cls, args[0] if args else Any)
        return partial(_scalar, hint)

    def _sequence(self, hint: Any, cls: Any, item: Any, data: Any) -> Any:
        if not isinstance(data, list):
            return _scalar(hint, data)
        if item is Any or (item in _PLAIN and set(map(type, data)) <= {item}):
            items = list(data)
        else:
            items = _items(repeat(self.converter(item)), data)
        if issubclass(cls, abc.Set):
            _check_hashes(items)
            return set(items) if cls is abc.Set else cls(items)
        return items if isinstance(items, cls) else cls(items)

    def _fixed_tuple(self, hint: Any, items: tuple[Any, ...], data: Any) -> Any:
        if not isinstance(data, list) or len(data) != len(items):
            return _scalar(hint, data)
        return tuple(_items(map(self.converter, items), data))

    def _mapping(self, hint: Any, cls: Any, key: Any, item: Any, data: Any) -> Any:
        if not isinstance(data, dict):
            return _scalar(hint, data)
        keys = [_scalar(key, given, strict=False) for given in data]
        if key is not str:
            _check_hashes(keys)
        convert, converted = self.converter(item), {}
        for new_key, (given, value) in zip(keys, data.items(), strict=True):
            try:
                converted[new_key] = convert(value)
            except Misfit as misfit:
                raise misfit.in_item(given) from None
        if isinstance(converted, cls):
            return converted
        mapping = cls()
        mapping.update(converted)
        return mapping

    def _model(self, hint: Any, cls: Any, data: Any) -> Any:
        if not isinstance(data, dict):
            return _scalar(hint, data)
        if cls not in self._layouts:
            self._layouts[cls] = self._layout_of(cls)
        known, tag, make = self._layouts[cls]
        fields = {}
        for key, value in data.items():
            if key in known:
                name, convert = known[key]
                try:
                    fields[name] = convert(value)
                except Misfit as misfit:
                    raise misfit.in_field(key) from None
            elif (key, value) != tag:
                raise Misfit(partial(_no_field, key, known))
        try:
            return make(**fields)
        except TypeError as error:
            words = f" is not a whole {cls.__name__}: {error}"
            raise Misfit(lambda: words) from None

    def _layout_of(self, cls: Any) -> _Layout:
        hints = field_hints(cls)
        keys = getattr(cls, "__struct_encode_fields__", hints)
        config = getattr(cls, "__struct_config__", None)
        return _Layout(
            {
                key: (name, self.converter(hints[name]))
                for key, name in zip(keys, hints, strict=True)
            },
            config and (config.tag_field, config.tag),
            dict if is_typeddict(cls) else cls,
        )

    def _union(self, hint: Any, options: tuple[Any, ...], real: list[Any], data: Any) -> Any:
        if type(data) in options:
            return data
        if len(real) == 1:
            return self.converter(real[0])(data)
        if not isinstance(data, dict | list):
            return self._first_that_fits(hint, options, data)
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

    def _first_that_fits(self, hint: Any, options: tuple[Any, ...], data: Any) -> Any:
        """If none does, the error is that of the first option which has the right kind."""
        closest = None
        for option in options:
            try:
                return self.converter(option)(data)
            except ValueError as error:  # a misfit, or the refusal of a class's own constructor
                if closest is None and not (isinstance(error, Misfit) and error.is_wrong_type):
                    closest = error.with_traceback(None)
        raise closest or Misfit(
            lambda: f" must be {describe(hint)}, not {describe_value(data)}", is_wrong_type=True
        )


def _by_plugin(cls: type, own_rule: Converter, data: Any) -> Any:
    try:
        value = plugin_of(cls).from_json(cls, data)
    except Misfit:
        raise
    except ValueError as error:
        words = f": {error}"
        raise Misfit(lambda: words) from None
    return own_rule(data) if value is NotImplemented else value


def _is_sequence(cls: type) -> bool:
    try:
        return cls in (tuple, set, frozenset, deque, abc.Set) or issubclass(list, cls)
    except TypeError:  # a protocol that cannot be checked
        return False


def _items(converters: Iterable[Converter], data: list[Any]) -> list[Any]:
    items: list[Any] = []
    try:
        for convert, item in zip(converters, data, strict=False):
            items.append(convert(item))
    except Misfit as misfit:
        raise misfit.in_item(len(items)) from None
    return items


def _no_field(key: str, names: Iterable[str]) -> str:
    return f" has no field {key!r}. {did_you_mean(key, names)}"


def _check_hashes(keys: list[Any]) -> None:
    """Refuse keys of which a set or dict would take quadratic time to build, with no way to stop.

    Python salts the hash of text, but anyone can list numbers that have the same one.
    """
    if len(set(map(hash, keys))) == len(keys):
        return
    comparisons_left = _SPARE_COMPARISONS + _COMPARISONS_PER_KEY * len(keys)
    by_hash: defaultdict[int, set[Any]] = defaultdict(set)
    for key in keys:
        alike = by_hash[hash(key)]
        alike.add(key)
        comparisons_left -= len(alike)
        if comparisons_left < 0:
            raise Misfit(lambda: " has too many members with the same hash")


def _scalar(hint: Any, data: Any, strict: bool = True) -> Any:
    if hint is type(data) and hint in _PLAIN:
        return data
    try:
        return msgspec.convert(data, hint, strict=strict, dec_hook=_from_text)
    except (msgspec.ValidationError, TypeError, NameError) as error:
        raise Misfit(partial(_must_be, hint, data, str(error)), is_wrong_type=True) from None


def _must_be(hint: Any, data: Any, error: str) -> str:
    got = repr(data)[:80] if isinstance(data, str) else describe_value(data)
    cause = f" ({error})" if error.startswith("Invalid") else ""  # a date's format, say
    return f" must be {describe(hint)}, not {got}{cause}"


def _from_text(cls: type, data: Any) -> Any:
    from pathlib import PurePath

    return cls(data) if issubclass(cls, PurePath) else data


def json_schema(hint: Any) -> dict[str, Any] | None:
    """The JSON Schema of `hint`, if it has one."""
    try:
        return msgspec.json.schema(hint, schema_hook=_schema_by_plugin)
    except (TypeError, NameError):
        schemas = (plugin.annotation_schema(hint) for plugin in load_plugins())
        return next((schema for schema in schemas if schema is not None), None)


def _schema_by_plugin(cls: type) -> dict[str, Any]:
    schema = plugin_of(cls).json_schema(cls)
    if schema is None:
        raise NotImplementedError  # which tells msgspec to go on as if there were no hook
    return schema
