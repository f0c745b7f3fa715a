"""What a type plugin gives the core so that its library's constraints and validators are run."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from msgspec import Struct

from stepstream.channels.types.shape import Default


class FieldScope(Struct, frozen=True):
    """The field to which a value is being written.

    Attributes:
        name: The field's name.
        siblings: Gives a new dict of the fields that are declared before it.
        default: Makes the field's default. None if it has none.
    """

    name: str
    siblings: Callable[[], dict[str, Any]] = dict
    default: Default = None


class Declarations(Struct, frozen=True):
    """What a class declares outside its annotations, as marks for `TypePlugin.validator`.

    Attributes:
        fields: For each field, the marks that follow those in its annotation.
        model: The marks that judge an instance as a whole. Their validator is given a dict of the
            fields, and its `inner` makes the instance.
        defaults: The defaults that the class's shape does not know, with None for a required field.
        validated_defaults: The fields whose defaults must pass their validators too.
        validates_itself: Whether the class's constructor runs its validators.
        validates_assignment: Whether assigning to a field runs them.
    """

    fields: Mapping[str, tuple[Any, ...]] = {}
    model: tuple[Any, ...] = ()
    defaults: Mapping[str, Default] = {}
    validated_defaults: Collection[str] = ()
    validates_itself: bool = False
    validates_assignment: bool = False


class Validator:
    """Runs the marks at one place in an annotation, such as a field's top or its items.

    Attributes:
        transforms: Whether a value may come out as another, so that it must pass only once. Such a
            validator is given a copy, and its result is kept whatever its type.
        takes_raw: Whether a value of any type must reach it. Its field is then not checked or
            converted first, and a subclass that sets this implements `convert`.
    """

    transforms = False
    takes_raw = False

    def run(self, value: Any, inner: Callable[[Any], Any], scope: FieldScope) -> Any:
        """Validate a value.

        Args:
            value: What was written.
            inner: Stands for the bare type, unless that is a scalar. It validates the value's items
                or fields and gives the value to go on with, or raises `ValueError`.
            scope: The field that the value is in.

        Returns:
            The value to keep.

        Raises:
            ValueError: The value is refused. The sender sees the text, after the value's path.
        """
        raise NotImplementedError

    def reads_siblings(self) -> bool:
        """Say whether a verdict may depend on other fields.

        Returns:
            True if `run` calls `scope.siblings`.
        """
        return False

    def convert(self, hint: Any, value: Any, is_json: bool) -> Any:
        """Give a raw value its type, as the library would, in a field that takes raw values.

        Args:
            hint: A scalar type, or a class with fields.
            value: A part of the field's value that is not of that type.
            is_json: Whether `value` holds nothing but what JSON has.

        Returns:
            A value of that type.

        Raises:
            ValueError: It cannot be converted.
        """
        raise NotImplementedError
