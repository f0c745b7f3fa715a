"""Reads which constraints and validators an annotation declares, and where inside it they are."""

from collections import abc
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, Literal, NamedTuple, get_args, get_origin

from stepstream.channels.constraints.bounds import bounds_in
from stepstream.channels.types.hints import class_of, field_hints, has_fields, members, unwrap
from stepstream.channels.types.registry import cached_by_class, load_plugins
from stepstream.channels.types.validator import Declarations, Validator

_NO_DECLARATIONS = Declarations()


class Level(IntEnum):
    """How much of what is declared a value has yet to pass."""

    NOTHING = 0
    CONSTRAINTS = 1
    """For a value that its own class has validated. It may have been changed since, so whatever
    only judges it does so again. What may transform it does not."""
    EVERYTHING = 2


class Place(NamedTuple):
    """One place in an annotation: a field, the items of a list, a member of a union, and so on.

    Attributes:
        hint: The bare type.
        marks: What `Annotated` and the class have put on it.
        owner: The nearest class above it that a plugin has declarations for. Its settings apply.
        level: Which of the marks here are to be run.
        below: Which of those further in are.
    """

    hint: Any
    marks: tuple[Any, ...] = ()
    owner: type | None = None
    level: Level = Level.EVERYTHING
    below: Level = Level.EVERYTHING

    def inside(self, hint: Any) -> "Place":
        """The place of an item or a union's member whose annotation is `hint`."""
        return Place(*unwrap(hint), self.owner, self.below, self.below)

    def at_most(self, level: Level) -> "Place":
        """This place, with no more than `level` to be run in it."""
        return self._replace(level=min(self.level, level), below=min(self.below, level))


@cached_by_class
def declarations_of(cls: type) -> Declarations:
    """What a class declares outside its annotations, such as validators that are methods."""
    found = (plugin.declarations(cls) for plugin in load_plugins())
    return next((each for each in found if each is not None), _NO_DECLARATIONS)


def field_places(model: Place) -> dict[str, Place]:
    """The place of each field of the class at `model`."""
    cls = class_of(model.hint)
    assert cls is not None
    try:
        hints = field_hints(model.hint)
    except NameError:  # as the type checks do, take whatever such a class holds
        return {}
    declared = declarations_of(cls)
    above = model if declared is _NO_DECLARATIONS else model._replace(owner=cls)
    places = {name: above.inside(hint) for name, hint in hints.items()}
    for name in declared.fields.keys() & places.keys():
        places[name] = places[name]._replace(marks=places[name].marks + declared.fields[name])
    return places


def as_instance(model: Place) -> Place:
    """`model`, for an instance of its class, which may have run its own validators already."""
    cls = class_of(model.hint)
    assert cls is not None
    is_validated = declarations_of(cls).validates_itself
    return model._replace(below=min(model.below, Level.CONSTRAINTS)) if is_validated else model


def model_validator(model: Place) -> Validator | None:
    """What judges an instance of the class at `model` as a whole."""
    cls = class_of(model.hint)
    assert cls is not None
    marks = declarations_of(cls).model if model.below is Level.EVERYTHING else ()
    return _by_plugin(Any, marks, cls, is_scalar=False) if marks else None


def is_model(hint: Any) -> bool:
    """Whether the bare `hint` names a class with fields."""
    cls = class_of(hint)
    return cls is not None and has_fields(cls)


def is_scalar(hint: Any) -> bool:
    """Whether a value of the bare `hint` has no parts, so that a library can be given all of it."""
    options = members(hint)
    if len(options) > 1:
        return all(not marks and is_scalar(bare) for bare, marks in map(unwrap, options))
    cls = class_of(hint)
    if cls is None:
        return get_origin(hint) is Literal
    if cls is object or get_args(hint) or has_fields(cls) or getattr(cls, "_is_protocol", False):
        return False
    return issubclass(cls, str | bytes) or not issubclass(cls, abc.Iterable)


def item_hints(hint: Any) -> list[Any]:
    """The annotations of the members of a union, or of the keys and items of a collection."""
    cls = class_of(hint)
    has_items = len(members(hint)) > 1 or (cls is not None and issubclass(cls, abc.Iterable))
    return [arg for arg in get_args(hint) if arg is not Ellipsis] if has_items else []


def _by_plugin(
    hint: Any, marks: tuple[Any, ...], owner: type | None, is_scalar: bool
) -> Validator | None:
    found = (plugin.validator(hint, marks, owner, is_scalar) for plugin in load_plugins())
    return next((each for each in found if each is not None), None)


def own_validators(place: Place) -> tuple[list[Validator], Place]:
    """The validators to run at `place`, the innermost first, and the place as it is below them."""
    if place.level is Level.NOTHING or (not place.marks and place.owner is None):
        return [], place
    theirs = _by_plugin(place.hint, place.marks, place.owner, is_scalar(place.hint))
    if theirs is not None and theirs.transforms and place.level is Level.CONSTRAINTS:
        return [], place.at_most(Level.NOTHING)  # its result need not keep to what came before it
    bounds = bounds_in(place.marks, has_plugin=theirs is not None)
    in_order = (theirs, bounds) if theirs is not None and theirs.takes_raw else (bounds, theirs)
    return [validator for validator in in_order if validator is not None], place


def validators_in(place: Place) -> list[Validator]:
    """Every validator that is to be run at `place` or anywhere inside it."""
    return list(_validators_in(place, {}))


def _validators_in(place: Place, seen: dict[Any, Any]) -> Iterator[Validator]:
    own, place = own_validators(place)
    yield from own
    key = (id(place.hint), place.owner, place.below)
    if place.below is Level.NOTHING or key in seen:
        return
    seen[key] = place.hint  # which keeps the id its own
    if is_model(place.hint):
        instance = as_instance(place)
        whole = model_validator(instance)
        if whole is not None:
            yield whole
        inner = list(field_places(instance).values())
    else:
        inner = [place.inside(hint) for hint in item_hints(place.hint)]
    for each in inner:
        yield from _validators_in(each, seen)


def declares_anything(state: Any) -> bool:
    """Whether a state class has a constraint or a validator, at any depth."""
    place, seen = Place(state), dict[Any, Any]()
    found = (v for field in field_places(place).values() for v in _validators_in(field, seen))
    return model_validator(place) is not None or next(found, None) is not None
