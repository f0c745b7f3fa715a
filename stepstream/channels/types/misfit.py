"""The error of a conversion from JSON. Each container that it passes adds a step to its path."""

from collections.abc import Callable

NO_REAL_VALUE = "is a mask, and the value that it stands for cannot be found. Send the real value"
"""What follows the path of a mask that a client has sent where it would be taken for a value."""


class Misfit(ValueError):
    """A value cannot have the type that is wanted.

    A union meets many of these and reports few, so the words are put together only by `explain`.
    """

    def __init__(self, words: Callable[[], str], is_wrong_type: bool = False) -> None:
        self._words = words
        self.is_wrong_type = is_wrong_type
        """Whether the value is of another kind altogether, as opposed to faulty inside."""

    def explain(self) -> str:
        """What follows the value's path in a message."""
        return self._words()

    def in_field(self, name: str) -> "Misfit":
        return Misfit(lambda: f".{name}{self.explain()}")

    def in_item(self, key: object) -> "Misfit":
        return Misfit(lambda: f"[{key!r}]{self.explain()}")

    def in_key(self, key: object) -> "Misfit":
        return Misfit(lambda: f"'s key {key!r:.80}{self.explain()}")
