"""What a type check finds: the place in a value that does not fit, and the words for it."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

from stepstream.channels.types.hints import class_of, describe, describe_value, unwrap
from stepstream.channels.values.frozen import ATOMS


class Mismatch(NamedTuple):
    """The part `value`, which lies at `path` inside a larger value, does not fit `hint`."""

    hint: Any
    value: Any
    path: str = ""

    def under(self, step: str) -> "Mismatch":
        return self._replace(path=step + self.path)

    def explain(self, name: str) -> str:
        wanted, kind = describe(self.hint), type(self.value)
        if get_origin(self.hint) is Literal and kind in ATOMS:
            return f"{name}{self.path} must be {wanted}, not {self.value!r:.80}"
        got = describe_value(self.value)
        for cls in _classes_in(self.hint):
            if cls != kind and _short_name(cls) == _short_name(kind):
                wanted, got = _told_apart(cls, kind, wanted, got)
                break
        return f"{name}{self.path} must be {wanted}, not {got}"


def _classes_in(hint: Any) -> Iterator[type]:
    """The classes that a value of type `hint` may itself have."""
    bare, _ = unwrap(hint)
    cls = class_of(bare)
    if get_origin(bare) is Literal:
        yield from map(type, get_args(bare))
    elif cls is not None:
        yield cls
    else:
        for member in get_args(bare):
            yield from _classes_in(member)


def _short_name(cls: type) -> str:
    return cls.__name__.partition("[")[0]


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")


def _told_apart(ours: type, theirs: type, wanted: str, got: str) -> tuple[str, str]:
    """The descriptions of two classes that have one name, with what sets them apart."""
    if _full_name(ours).partition("[")[0] == _full_name(theirs).partition("[")[0]:
        return wanted, (
            f"another class named {got}. It has been defined twice, as when a notebook's cell is "
            "run again or a module is reloaded. Build the graph again after that"
        )
    options = [
        _full_name(ours) + option.removeprefix(ours.__name__)
        if option.partition("[")[0] == _short_name(ours)
        else option
        for option in wanted.split(" | ")
    ]
    return " | ".join(options), _full_name(theirs) + got.removeprefix(theirs.__name__)
