"""`Annotation`: what a type means, for code outside the core, such as a tool's argument parser."""

from collections.abc import Callable
from typing import Any, Self

from stepstream.channels.types.from_json import from_json
from stepstream.channels.types.hints import (
    LocalNames,
    describe,
    members,
    reachable_classes,
    resolve,
    unwrap,
)
from stepstream.channels.types.json_schema import json_schema


class Annotation:
    """A type annotation, read by the same rules and plugins as those of a state's fields.

    `str()` gives it as a person would write it.

    Args:
        hint: Any annotation, such as `list[int]` or a model class.

    Attributes:
        hint: The annotation as it was given.

    Example:
        ```python
        days = Annotation(list[date])
        assert days.from_json(["2030-01-02"], "days") == [date(2030, 1, 2)]
        ```
    """

    def __init__(self, hint: Any) -> None:
        self.hint = hint

    @classmethod
    def in_function(cls, hint: Any, function: Callable[..., Any], scope: LocalNames = None) -> Self:
        """Read one of a function's annotations, which may be text.

        Args:
            hint: The annotation as the function's signature has it.
            function: The function, in whose module names are looked up.
            scope: Further names, such as the locals of the code that defined the function.

        Returns:
            The annotation. Its `hint` is `Any` if the text cannot be evaluated.
        """
        return cls(resolve(hint, function, scope))

    def __str__(self) -> str:
        return describe(self.hint)

    @property
    def metadata(self) -> tuple[Any, ...]:
        """What `Annotated` adds to the type, also behind an alias."""
        return unwrap(self.hint)[1]

    @property
    def members(self) -> tuple[Any, ...]:
        """The members of a union, or else the bare type alone."""
        return members(unwrap(self.hint)[0])

    def resolve_fields(self, scope: LocalNames) -> None:
        """Evaluate the fields' annotations in every class that this one leads to, for later use.

        Args:
            scope: Names that the classes' modules lack, such as the locals of a function.
        """
        reachable_classes([self.hint], scope)

    def json_schema(self) -> dict[str, Any] | None:
        """Describe the JSON that `from_json` takes.

        Returns:
            A new JSON Schema, or None if the type has none.
        """
        return json_schema(self.hint)

    def from_json(self, data: Any, name: str) -> Any:
        """Convert parsed JSON to this type, and apply its constraints and validators.

        Args:
            data: The parsed JSON, which may come from anyone.
            name: What an error calls the value.

        Returns:
            A value of this type.

        Raises:
            ValueError: `data` does not fit. The message gives the path to the fault.
        """
        return from_json(self.hint, data, name)
