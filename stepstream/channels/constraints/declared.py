"""Reads which constraints and validators an annotation declares, and where inside it they are."""

from collections import abc
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, Literal, get_args, get_origin

from msgspec import Struct
from msgspec.structs import replace

from stepstream.channels.constraints.bounds import bounds_in
from stepstream.channels.types.hints import class_of, has_fields, known_field_hints, members, unwrap
from stepstream.channels.types.registry import cached_by_class, load_plugins, plugin_of
from stepstream.channels.types.validator import Declarations, Validator

_NO_DECLARATIONS = Declarations()


class Level(IntEnum):
    """How much of what is declared a value has yet to pass."""

    NOTHING = 0
    CONSTRAINTS = 1
    """For a value that its own class has validated. It may have been changed since, so whatever
    only judges it does so again. What may transform it does not."""
    EVERYTHING = 2


class Place(Struct, frozen=True):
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
        return replace(self, level=min(self.level, level), below=min(self.below, level))


@cached_by_class
def declarations_of(cls: type) -> Declarations:
    """What a class declares outside its annotations, such as validators that are methods."""
    found = (plugin.declarations(cls) for plugin in load_plugins())
    return next((each for each in found if each is not None), _NO_DECLARATIONS)


def field_places(model: Place) -> dict[str, Place]:
    """The place of each field of the class at `model`."""
    cls = class_of(model.hint)
    assert cls is not None
    hints = known_field_hints(model.hint)
    declared = declarations_of(cls)
    above = model if declared is _NO_DECLARATIONS else replace(model, owner=cls)
    places = {name: above.inside(hint) for name, hint in hints.items()}
    for name in declared.fields.keys() & places.keys():
        places[name] = replace(places[name], marks=places[name].marks + declared.fields[name])
    return places


def as_instance(model: Place) -> Place:
    """`model`, for an instance of its class, which may have run its own validators already."""
    cls = class_of(model.hint)
    assert cls is not None
    if not declarations_of(cls).validates_itself:
        return model
    return replace(model, owner=cls, below=min(model.below, Level.CONSTRAINTS))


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


def _is_owned(hint: Any) -> bool:
    """Whether `hint` names a plugin's class, which may itself be a constraint, as on a date."""
    return any(isinstance(cls, type) and plugin_of(cls).owns(cls) for cls in members(hint))


def own_validators(place: Place) -> tuple[list[Validator], Place]:
    """The validators to run at `place`, the innermost first, and the place as it is below them."""
    if place.level is Level.NOTHING or not (place.marks or place.owner or _is_owned(place.hint)):
        return [], place
    theirs = _by_plugin(place.hint, place.marks, place.owner, is_scalar(place.hint))
    if theirs is not None and theirs.transforms and place.level is Level.CONSTRAINTS:
        return [], place.at_most(Level.NOTHING)  # its result need not keep to what came before it
    bounds = bounds_in(place.marks, has_plugin=theirs is not None)
    in_order = (theirs, bounds) if theirs is not None and theirs.takes_raw else (bounds, theirs)
    return [validator for validator in in_order if validator is not None], place


def validators_in(*places: Place) -> list[Validator]:
    """Every validator that is to be run at one of `places` or anywhere inside it."""
    found, models = _up_to_models(places)
    seen: dict[Any, Place] = {}
    while models:
        model = models.pop()
        key = (id(model.hint), model.owner, model.below)
        if key not in seen:
            seen[key] = model  # which keeps the id its own
            validators, further = _in_model(model)
            found += validators
            models += further
    return found


_Survey = tuple[list[Validator], list[Place]]
"""The validators in a part of an annotation, and the models at which that part ends."""


def _up_to_models(places: Iterable[Place]) -> _Survey:
    found: list[Validator] = []
    models: list[Place] = []
    pending, seen = list(places), dict[Any, Any]()
    while pending:
        own, place = own_validators(pending.pop())
        found += own
        key = (id(place.hint), place.owner, place.below)
        if place.below is Level.NOTHING or key in seen:
            continue
        seen[key] = place.hint
        if is_model(place.hint):
            models.append(as_instance(place))
        else:
            pending += map(place.inside, item_hints(place.hint))
    return found, models


@cached_by_class
def _surveys_of(cls: type) -> dict[tuple[type | None, Level], _Survey]:
    """Kept for each class, since many graphs and fields lead to the same library's messages."""
    return {}


def _in_model(model: Place) -> _Survey:
    surveys = _surveys_of(model.hint) if isinstance(model.hint, type) else {}
    key = (model.owner, model.below)
    if key not in surveys:
        validators, further = _up_to_models(field_places(model).values())
        whole = model_validator(model)
        surveys[key] = (validators if whole is None else [whole, *validators], further)
    return surveys[key]


def declares_anything(state: Any) -> bool:
    """Whether a state class has a constraint or a validator, at any depth."""
    validators, further = _in_model(Place(state))
    return bool(validators or validators_in(*(replace(model, marks=()) for model in further)))
