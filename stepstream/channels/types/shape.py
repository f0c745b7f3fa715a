"""`Shape`: how to take a value apart by name, and put it together again."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

from stepstream.channels.values.frozen import ATOMS

Contents = dict[str, Any]
"""The parts of one value, by name."""
Columns = dict[str, list[Any]]
"""The fields of many models: for each field, a list with an entry for every model."""
Default = Callable[[], Any] | None
"""Makes a field's default. None if the field is required."""


class Shape:
    """The parts of one class's instances.

    Freezing, copying, comparing and storing all go through a shape, so a class that has one gets
    all four. A subclass implements `open` and `build`, and sets `mutable`. One for a class with
    declared fields also implements `fields`. The other methods are shortcuts, with defaults that
    are correct for any class.

    Args:
        cls: The class.

    Attributes:
        cls: The class.
        mutable: Whether an instance can be changed in place. If so, each task gets its own copy.
        omitted: The defaults that the class asks not to have stored, by field.
        has_hidden_parts: Whether an instance has attributes beside its fields.
        guard: Whether the engine's own instances of a mutable class refuse a change. A long list of
            such models is copied as it is read. A shape that sets this implements `put_on_guard`.
    """

    mutable = False
    omitted: Contents = {}
    has_hidden_parts = False
    guard = False

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        members = (item for base in cls.__mro__ for item in vars(base).items())
        self._caches = [name for name, member in members if isinstance(member, cached_property)]

    def open(self, value: Any) -> Contents:
        """Take a value apart.

        Args:
            value: An instance of the class.

        Returns:
            A new dict of all that the value holds. Each part must be storable in its turn, and no
            name may be "$". Logs hold these names, so they must not change between releases.
        """
        raise NotImplementedError

    def build(self, contents: Contents) -> Any:
        """Put a value together, running no validator, so that it comes out as it went in.

        Args:
            contents: What `open` gave, or a copy of that. It must not be changed.

        Returns:
            A new instance.
        """
        raise NotImplementedError

    def fields(self) -> dict[str, Default] | None:
        """List the declared fields of a model.

        Returns:
            For each field, the function that makes its default, or None if it is required. None
            in place of the dict for a class that has no fields, such as a collection.
        """
        return None

    def allows(self, name: str) -> bool:
        """Say whether an instance can hold a part that is not a declared field.

        Args:
            name: The name of a part of a stored value.

        Returns:
            False if the stored value must be refused, because its class has lost that field.
        """
        return False

    def constructor(self) -> Callable[[Contents], Any]:
        """Choose how to make the state objects, if the class is a graph's state.

        Returns:
            A function that makes an instance from a value for each field, in their order.
        """
        return self.build

    def hidden_change(self, state: Any) -> str | None:
        """Look for a change to a state object that no field shows, and which would be lost.

        It is called only if `has_hidden_parts` is set.

        Args:
            state: An object that `constructor` made, or that a caller gave as input.

        Returns:
            The name of a part that is not as a new state object has it, or None.
        """
        return None

    def parts(self, value: Any) -> Collection[Any]:
        """List the parts of a value without their names.

        Args:
            value: An instance of the class.

        Returns:
            The values of what `open` gives.
        """
        return self.open(value).values()

    def map(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        """Convert the parts of a value, except for text, numbers and the like.

        Args:
            value: An instance of the class.
            convert: Gives the replacement of one part.

        Returns:
            A new instance, or `value` itself if it is immutable and no part was replaced.
        """
        before = self.open(value)
        changed = {
            name: new
            for name, part in before.items()
            if type(part) not in ATOMS and (new := convert(part)) is not part
        }
        return self.build(before | changed) if changed or self.mutable else value

    def comparable(self, a: Any, b: Any) -> tuple[Contents, Contents]:
        """Open two values in order to compare them.

        Args:
            a: An instance of the class.
            b: Another.

        Returns:
            Two dicts that are alike if and only if the values are.
        """
        return self.open(a), self.open(b)

    def columns(self, values: list[Any]) -> Columns | None:
        """Open many values at once. A shape that can do so also implements `copies`.

        Args:
            values: Instances of exactly this class.

        Returns:
            A list for each field, or None to have the values opened one at a time.
        """
        return None

    def copies(self, values: list[Any], changed: Columns) -> list[Any]:
        """Copy many values at once.

        Args:
            values: Instances for which `columns` gave a result.
            changed: The columns that the copies have in place of those of `values`.

        Returns:
            A shallow copy of each value.
        """
        raise NotImplementedError

    def put_on_guard(self, value: Any) -> None:
        """Make an instance refuse changes. Copies of it must be plain again.

        Args:
            value: A new instance, whose parts are frozen.
        """
        raise NotImplementedError

    def with_attributes(self, value: Any, attributes: Contents) -> Any:
        """Copy an instance of a guarded class, given the copy's `__dict__`.

        Args:
            value: An instance for which `differ_only_in_attributes` has held.
            attributes: A deep copy of its `__dict__`.

        Returns:
            A new, plain instance.
        """
        copy = object.__new__(self.cls)
        copy.__dict__ = attributes
        return copy

    def differ_only_in_attributes(self, copy: Any, value: Any) -> bool:
        """Say whether two instances of a guarded class can differ in nothing but their `__dict__`.

        Args:
            copy: A copy, which may have been changed.
            value: Its original.

        Returns:
            False if either keeps a part elsewhere.
        """
        return True

    def guarded_copies(self, values: list[Any], changed: Columns) -> list[Any]:
        """Do what `copies` does, and put each copy on guard.

        Args:
            values: Instances for which `columns` gave a result.
            changed: The columns that the copies have in place of those of `values`.

        Returns:
            A shallow copy of each value.
        """
        copies = self.copies(values, changed)
        for copy in copies:
            self.put_on_guard(copy)
        return copies

    def differ_unseen(self, ours: list[Any], theirs: list[Any]) -> bool:
        """Compare whatever `columns` leaves out.

        Args:
            ours: Instances for which `columns` gave a result.
            theirs: As many others, each to be compared with the one in the same place.

        Returns:
            Whether any pair differs in something other than its fields.
        """
        return False

    def _without_caches(self, contents: Contents) -> Contents:
        """Reading a `cached_property` adds to an instance, but does not change it."""
        for name in self._caches:
            contents.pop(name, None)
        return contents
