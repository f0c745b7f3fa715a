"""Compiles what is declared at a place in an annotation, and inside it, into one function.

Most values have passed the type checks before their rule sees them. The exception is a field with a
validator that takes raw values: there the rule also gives each part its type, as it goes down.
"""

from collections import Counter, abc
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, get_args

from msgspec.structs import replace

from stepstream.channels.constraints import parts
from stepstream.channels.constraints.declared import (
    Level,
    Place,
    as_instance,
    declarations_of,
    field_places,
    is_model,
    is_scalar,
    item_hints,
    model_validator,
    own_validators,
    validators_in,
)
from stepstream.channels.constraints.parts import COLLECTIONS, Rule, unchanged
from stepstream.channels.constraints.scratch import ScratchCopy, changes_by_model_validator
from stepstream.channels.types.checks import NOTHING, compile_check
from stepstream.channels.types.collisions import check_hashes
from stepstream.channels.types.hints import (
    class_of,
    describe,
    describe_value,
    is_typeddict,
    members,
)
from stepstream.channels.types.misfit import Misfit
from stepstream.channels.types.validator import FieldScope, Validator
from stepstream.channels.values.frozen import ATOMS
from stepstream.channels.values.shapes import shape_of
from stepstream.channels.values.thawing import thaw


def rule_of(place: Place) -> Rule:
    """The rule for a field's values. It is `unchanged` if there is nothing to run."""
    return _rule(place, raw_validator(place))


def raw_validator(place: Place) -> Validator | None:
    """A validator at `place` or inside it that takes raw values, if there is one."""
    return next((validator for validator in validators_in(place) if validator.takes_raw), None)


def _rule(place: Place, converter: Validator | None) -> Rule:
    """With a `converter`, values may be raw. Compiled on first use, as a type may hold itself."""
    if converter is None and not validators_in(place):
        return unchanged
    compiled = cache(partial(_compile, place, converter))
    return lambda value, old, scope: compiled()(value, old, scope)


def _compile(place: Place, converter: Validator | None) -> Rule:
    validators, place = own_validators(place)
    if is_scalar(place.hint):
        is_typed = converter is None or any(validator.takes_raw for validator in validators)
        rule = unchanged if is_typed else _converting(place, converter, unchanged)
    elif len(members(place.hint)) > 1:
        rule = _union(place, converter)
    elif is_model(place.hint):
        rule = _model(place, converter)
    else:
        rule = _collection(place, converter)
    for validator in validators:
        if is_scalar(place.hint):
            rule = partial(_in_turn, rule, partial(_judged, validator, unchanged))
        else:
            rule = partial(_transformed if validator.transforms else _judged, validator, rule)
    return partial(_only_judging, rule) if place.level is Level.CONSTRAINTS else rule


def _in_turn(first: Rule, second: Rule, value: Any, old: Any, scope: FieldScope) -> Any:
    return second(first(value, old, scope), old, scope)


def _only_judging(rule: Rule, value: Any, old: Any, scope: FieldScope) -> Any:
    rule(value, old, scope)
    return value


def refusing(function: Callable[..., Any], *args: Any) -> Any:
    """Call a plugin's function, and turn its `ValueError` into a `Misfit`."""
    try:
        return function(*args)
    except Misfit:
        raise
    except ValueError as error:
        raise Misfit(f": {error}".__str__) from None


def _judged(validator: Validator, inner: Rule, value: Any, old: Any, scope: FieldScope) -> Any:
    given = thaw(value) if validator.transforms else value
    return refusing(validator.run, given, lambda given: inner(given, old, scope), scope)


def _transformed(validator: Validator, inner: Rule, value: Any, old: Any, scope: FieldScope) -> Any:
    """The validator has copies, both before `inner` and after it, while `inner` has originals."""
    copy = ScratchCopy(value) if validator.takes_raw else None

    def step(given: Any) -> Any:
        nonlocal copy
        copy = ScratchCopy(inner(given if copy is None else copy.restore(given), old, scope))
        return copy.value

    result = refusing(validator.run, value if copy is None else copy.value, step, scope)
    return result if copy is None else copy.restore(result)


def _wrong_type(hint: Any, value: Any) -> Misfit:
    return Misfit(
        lambda: f" must be {describe(hint)}, not {describe_value(value)}", is_wrong_type=True
    )


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(type(key) is str for key in value) and all(map(_is_json, value.values()))
    if isinstance(value, list):
        return all(map(_is_json, value))
    return type(value) in ATOMS and type(value) is not bytes


def _converting(place: Place, converter: Validator | None, rule: Rule) -> Rule:
    """`rule`, after a raw value has been given the type of `place`."""
    assert converter is not None
    check = compile_check(place.hint)

    def converted(value: Any, old: Any, scope: FieldScope) -> Any:
        if check.test(value, old) is not None:
            value = refusing(converter.convert, place.hint, thaw(value), _is_json(value))
        return rule(value, old, scope)

    return converted


def _union(place: Place, converter: Validator | None) -> Rule:
    options = [place.inside(hint) for hint in members(place.hint)]
    rules = [_rule(option, converter) for option in options]
    checks = [compile_check(option.hint) for option in options]
    real = [r for r, option in zip(rules, options, strict=True) if option.hint is not type(None)]

    def rule(value: Any, old: Any, scope: FieldScope) -> Any:
        if value is None and len(real) < len(rules):
            return None
        if len(real) == 1:
            return real[0](value, old, scope)
        fitting = [r for r, c in zip(rules, checks, strict=True) if c.test(value, NOTHING) is None]
        if not fitting and converter is not None:
            fitting = real
        # The old value may have been another member's, so it vouches only for its own kind.
        return parts.first_that_passes(fitting, value, old if len(fitting) == 1 else NOTHING, scope)

    return rule


def _collection(place: Place, converter: Validator | None) -> Rule:
    hint, cls = place.hint, class_of(place.hint)
    if cls is None or not issubclass(cls, abc.Iterable):
        return unchanged
    inner = [_rule(place.inside(item), converter) for item in item_hints(hint)] or [unchanged]
    rule: Rule
    is_fixed = cls is tuple and bool(get_args(hint)) and Ellipsis not in get_args(hint)
    if all(each is unchanged for each in inner):
        rule = unchanged
    elif issubclass(cls, abc.Mapping):
        rule = partial(parts.each_entry, inner[0], unchanged if cls is Counter else inner[-1])
    elif is_fixed:
        rule = partial(parts.each_position, inner)
    else:
        rule = partial(parts.each_item, inner[0])
    if converter is None:
        return rule

    def converted(value: Any, old: Any, scope: FieldScope) -> Any:
        if isinstance(value, cls) and not is_fixed:
            return rule(value, old, scope)
        is_mapping = issubclass(cls, abc.Mapping)
        if not isinstance(value, abc.Mapping if is_mapping else COLLECTIONS):
            raise _wrong_type(hint, value)
        if is_mapping:
            return _concrete(cls)(rule(dict(value), old, scope))
        if is_fixed and len(value) != len(inner):
            raise Misfit(lambda: f" must have {len(inner)} items")
        items = rule(tuple(value) if is_fixed else list(value), old, scope)
        if issubclass(cls, abc.Set):
            check_hashes(items)
        return _concrete(cls)(items)

    return converted


def _concrete(cls: type) -> Callable[[Any], Any]:
    """What makes a `cls`, which may be abstract, from a list or a dict."""
    if cls.__name__ == "defaultdict":
        return partial(cls, None)
    return next((plain for plain in (list, dict, set) if issubclass(plain, cls)), cls)


def _model(place: Place, converter: Validator | None) -> Rule:
    cls = class_of(place.hint)
    assert cls is not None
    instance = as_instance(place)
    if converter is None:
        return _ModelRule(instance, cls, None)
    typed = _converting(place, converter, _ModelRule(instance, cls, None))
    if declarations_of(cls).validates_itself:
        return typed
    by_field = _ModelRule(instance, cls, converter)
    if raw_validator(replace(instance, marks=())) is not None:
        return by_field
    # JSON is best left to its own reader, which knows tags and bounds the work on a hostile value.
    return lambda value, old, scope: (typed if _is_json(value) else by_field)(value, old, scope)


class _ModelRule:
    """The rule of a class with fields. With a `converter`, it also makes one from a dict."""

    def __init__(self, place: Place, cls: type, converter: Validator | None) -> None:
        self._cls, self._takes_dict = cls, converter is not None
        self._shape = None if is_typeddict(cls) else shape_of(cls)
        self._rules = {name: _rule(p, converter) for name, p in field_places(place).items()}
        declared = (self._shape and self._shape.fields()) or {}
        self._defaults = declared | dict(declarations_of(cls).defaults)
        self._whole = model_validator(place)

    def _read(self, value: Any) -> Mapping[str, Any] | None:
        """The fields of `value`, if it is of this class."""
        if self._shape is None:
            return value if isinstance(value, dict) else None
        if not isinstance(value, self._cls):
            return None
        return {name: getattr(value, name) for name in self._rules if hasattr(value, name)}

    def _with(self, value: Any, changes: dict[str, Any]) -> Any:
        if not changes:
            return value
        shape = None if self._shape is None else shape_of(type(value))
        return {**value, **changes} if shape is None else shape.build(shape.open(value) | changes)

    def __call__(self, value: Any, old: Any, scope: FieldScope) -> Any:
        fields = self._read(value)
        if fields is not None:
            held = self._read(old) or {}
            value = self._with(
                value, parts.changed_fields(self._rules, self._defaults, fields, held)
            )
        elif not self._takes_dict:
            return value
        else:
            value = self._from_dict(value)
        if self._whole is None:
            return value
        build = partial(self._with, thaw(value))
        return self._with(
            value,
            refusing(changes_by_model_validator, self._whole, self._read(value), build, self._read),
        )

    def _from_dict(self, given: Any) -> Any:
        if not isinstance(given, dict):
            raise _wrong_type(self._cls, given)
        names = dict(
            zip(getattr(self._cls, "__struct_encode_fields__", ()), self._rules, strict=False)
        )
        fields: dict[Any, Any] = {names.get(key, key): item for key, item in given.items()}
        fields |= parts.changed_fields(self._rules, self._defaults, fields, {})
        try:
            return self._cls(**fields)
        except (TypeError, ValueError) as error:
            raise Misfit(f" is not a whole {self._cls.__name__}: {error}".__str__) from None
