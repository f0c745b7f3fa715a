"""Rules that go into a collection, a union or a model, and apply other rules to its new parts.

A rule gives back the very value that it was given unless a part has changed. A value of another
kind than it expects is given back too, since to refuse that is the job of the type checks.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from operator import is_
from typing import Any

from stepstream.channels.types.checks import NOTHING
from stepstream.channels.types.collisions import check_hashes
from stepstream.channels.types.misfit import Misfit
from stepstream.channels.types.shape import Default
from stepstream.channels.types.validator import FieldScope
from stepstream.channels.values.comparing import same
from stepstream.channels.values.frozen import ATOMS, OPAQUE, fresh_positions
from stepstream.channels.values.shapes import shape_of
from stepstream.channels.values.thawing import thaw
from stepstream.channels.values.traits import traits_of

Rule = Callable[[Any, Any, FieldScope], Any]
"""Takes a value, the validated one that it replaces, and its field. Gives the value to keep.

It raises `Misfit` to refuse the value. The second argument is `NOTHING` if there was no value.
"""

COLLECTIONS = (list, tuple, set, frozenset, deque)


def unchanged(value: Any, old: Any, scope: FieldScope) -> Any:
    """The rule of a place that declares nothing."""
    return value


def is_held(value: Any, old: Any) -> bool:
    """Whether `value` is the validated value `old` again, as when a client has sent it back.

    A date, a decimal or the like is then another object. A class that hashes by value is trusted
    to compare by value too.
    """
    if same(value, old):
        return True
    kind = type(value)
    is_scalar = kind is type(old) and kind not in ATOMS and shape_of(kind) is None
    is_comparable = is_scalar and not traits_of(old) & OPAQUE
    return is_comparable and value == old and repr(value) == repr(old)


def _item(rule: Rule, key: Any, value: Any, old: Any, scope: FieldScope) -> Any:
    try:
        return rule(value, old, scope)
    except Misfit as misfit:
        raise misfit.in_item(key) from None


def _like(collection: Any, items: Any) -> Any:
    """A collection of the same class as `collection` that holds `items`, a list or a dict."""
    shape = shape_of(type(collection))
    if shape is None:  # a list, dict or set, which may be a frozen one
        return set(items) if isinstance(collection, set) else items
    if isinstance(collection, tuple | frozenset):
        return type(collection)(items)
    rebuilt = shape.build(shape.open(collection) | {"v": []})
    if isinstance(rebuilt, dict):
        for key, item in items.items():
            rebuilt[key] = item
    else:
        (rebuilt.update if isinstance(rebuilt, set) else rebuilt.extend)(items)
    return rebuilt


def each_item(rule: Rule, value: Any, old: Any, scope: FieldScope) -> Any:
    """The rule of a list, set or the like, whose items have the rule `rule`."""
    if not isinstance(value, COLLECTIONS):
        return value
    items = value if isinstance(value, list) else list(value)
    changed = {}
    for index in _new_positions(items, old):
        result = _item(rule, index, items[index], NOTHING, scope)
        if result is not items[index]:
            changed[index] = result
    if not changed:
        return value
    return _like(value, [changed.get(index, item) for index, item in enumerate(items)])


def _new_positions(items: list[Any], old: Any) -> Iterable[int]:
    """Where `items` has what is neither one of the `old` items nor a copy in its place."""
    if isinstance(old, set | frozenset):
        return [index for index, item in enumerate(items) if not _is_among(item, old)]
    if not isinstance(old, COLLECTIONS):
        return range(len(items))
    held = old if isinstance(old, list) else list(old)
    fresh = fresh_positions(held, items)
    return [
        index for index in fresh if index >= len(held) or not is_held(items[index], held[index])
    ]


def _is_among(item: Any, members: Any) -> bool:
    try:
        return item in members
    except TypeError:  # a raw value that cannot be hashed
        return False


def each_position(rules: Sequence[Rule], value: Any, old: Any, scope: FieldScope) -> Any:
    """The rule of a tuple that has a rule for each of its places."""
    if not isinstance(value, tuple) or len(value) != len(rules):
        return value
    held = old if isinstance(old, tuple) and len(old) == len(rules) else [NOTHING] * len(rules)
    items = tuple(
        item if is_held(item, before) else _item(rule, index, item, before, scope)
        for index, (rule, item, before) in enumerate(zip(rules, value, held, strict=True))
    )
    return value if all(map(is_, items, value)) else items


def each_entry(key_rule: Rule, item_rule: Rule, value: Any, old: Any, scope: FieldScope) -> Any:
    """The rule of a mapping."""
    if not isinstance(value, Mapping):
        return value
    held = old if isinstance(old, Mapping) else {}
    keys, items = [], []
    for key, item in value.items():
        before = held.get(key, NOTHING)
        keys.append(key if before is not NOTHING else _key(key_rule, key, scope))
        items.append(item if is_held(item, before) else _item(item_rule, key, item, before, scope))
    if not all(map(is_, keys, value)):
        check_hashes(keys)  # text from JSON may have become numbers
    elif all(map(is_, items, value.values())):
        return value
    return _like(value, dict(zip(keys, items, strict=True)))


def _key(rule: Rule, key: Any, scope: FieldScope) -> Any:
    try:
        return rule(key, NOTHING, scope)
    except Misfit as misfit:
        words = f"'s key {key!r}{misfit.explain()}"
        raise Misfit(words.__str__) from None


def first_that_passes(rules: Iterable[Rule], value: Any, old: Any, scope: FieldScope) -> Any:
    """The rule of a union, given the rules of the members that `value` may be."""
    refusals: list[Misfit] = []
    for rule in rules:
        try:
            return rule(value, old, scope)
        except Misfit as misfit:
            refusals.append(misfit)
    if refusals:
        raise min(refusals, key=lambda misfit: misfit.is_wrong_type)
    return value


def once(make: Callable[[], dict[str, Any]]) -> Callable[[], dict[str, Any]]:
    """`make`, called at most once, so that a long list's items do not each copy its siblings.

    `functools.cache` would cost more to set up than most validators take to run.
    """
    made: list[dict[str, Any]] = []

    def get() -> dict[str, Any]:
        if not made:
            made.append(make())
        return made[0].copy()

    return get


def changed_fields(
    rules: Mapping[str, Rule],
    defaults: Mapping[str, Default],
    fields: Mapping[str, Any],
    held: Mapping[str, Any],
) -> dict[str, Any]:
    """Those of a model's `fields` that their rules change. `held` are those of the old model."""
    changes: dict[str, Any] = {}

    def before(name: str) -> dict[str, Any]:
        earlier = takewhile(name.__ne__, rules)
        return {n: thaw(changes.get(n, fields[n])) for n in earlier if n in fields}

    for name, rule in rules.items():
        old, default = held.get(name, NOTHING), defaults.get(name)
        if rule is unchanged or name not in fields or is_held(fields[name], old):
            continue
        try:
            result = rule(fields[name], old, FieldScope(name, once(partial(before, name)), default))
        except Misfit as misfit:
            if default is not None and same(fields[name], default()):
                continue  # a default need not keep to its field's constraints
            raise misfit.in_field(name) from None
        if result is not fields[name]:
            changes[name] = result
    return changes
