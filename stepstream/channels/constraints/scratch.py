"""Plain copies for validators, which may change what they are given."""

from collections.abc import Callable, Mapping
from typing import Any

from stepstream.channels.types.checks import NOTHING
from stepstream.channels.types.validator import FieldScope, Validator
from stepstream.channels.values.comparing import same
from stepstream.channels.values.thawing import for_a_step, thaw


class ScratchCopy:
    """A plain copy of a value, and the way back to the original for whatever stays unchanged.

    The checks and the store know an old item by its identity. Without the way back, each item of a
    list would count as new whenever a validator had seen that list.

    Attributes:
        value: The copy.
    """

    def __init__(self, original: Any, thaw: Callable[[Any], Any] = thaw) -> None:
        self._original = original
        self.value = thaw(original)
        self._items = list(self.value) if type(self.value) is list else []

    def restore(self, result: Any) -> Any:
        """What has become of the copy, with the original of each item that is still the same."""
        original = self._original
        if same(result, original):
            return original
        if type(result) is list and self._items:
            by_copy = dict(zip(map(id, self._items), original, strict=True))
            return [_either(by_copy.get(id(item), NOTHING), item) for item in result]
        if type(result) is dict and isinstance(original, dict):
            return {key: _either(original.get(key, NOTHING), item) for key, item in result.items()}
        return result


def _either(original: Any, item: Any) -> Any:
    return original if same(item, original) else item


def changes_by_model_validator(
    validator: Validator,
    values: Mapping[str, Any],
    build: Callable[[dict[str, Any]], Any],
    read: Callable[[Any], Mapping[str, Any]],
) -> dict[str, Any]:
    """Run a class's model validators on `values`, and give the fields that they have changed.

    `build` makes an instance from a dict of the fields, and `read` is its inverse.
    """
    copies = {name: ScratchCopy(value, for_a_step.thaw) for name, value in values.items()}
    built: list[Any] = []

    def inner(fields: Any) -> Any:
        built.append(build(dict(fields if isinstance(fields, Mapping) else read(fields))))
        return built[-1]

    given = {name: copy.value for name, copy in copies.items()}
    result = validator.run(given, inner, FieldScope(""))
    if result is None and built:  # it has not returned the instance, which pydantic forgives too
        result = built[-1]
    changes = {}
    for name, value in (result if isinstance(result, Mapping) else read(result)).items():
        restored = copies[name].restore(value) if name in copies else value
        if restored is not values.get(name, NOTHING):
            changes[name] = restored
    return changes
