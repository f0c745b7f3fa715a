"""What `compile(migrations=)` takes: functions of the stored fields, and `Rename`s."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from stepstream.engine.graph.signatures import is_async
from stepstream.errors import GraphError


class Rename(Struct, frozen=True, kw_only=True):
    """A migration that gives new names to what a thread has stored.

    Attributes:
        fields: New names by old. `"order"` is a field of the state, and `"Item.qty"` is a field of
            each stored `Item`, wherever that is.
        nodes: New names by old, for the nodes of the graph that has this migration.
        classes: Each new class, or its name, by the name of the old one. Put the module before the
            old name if other classes have that name too.

    Raises:
        GraphError: An argument is not a dict of names.

    Example:
        ```python
        rename = Rename(fields={"order": "order_id"}, nodes={"check": "review"})
        app = graph.compile(store=store, migrations=[rename])
        ```
    """

    fields: Mapping[str, str] = {}
    nodes: Mapping[str, str] = {}
    classes: Mapping[str, type | str] = {}

    def __post_init__(self) -> None:
        for option in self.__struct_fields__:
            names, kinds = getattr(self, option), (str, type) if option == "classes" else str
            if not isinstance(names, Mapping) or not all(
                isinstance(old, str) and isinstance(new, kinds) and old and new
                for old, new in names.items()
            ):
                raise GraphError(
                    f"Rename takes new names by old, as in {option}={{'old': 'new'}}, "
                    f"not {names!r}."
                )


Migration = Callable[[dict[str, Any]], dict[str, Any]] | Rename


def check_migrations(migrations: object) -> tuple[Migration, ...]:
    """`migrations` as a tuple. Raises `GraphError` if it is not a list of migrations."""
    if not isinstance(migrations, list | tuple):
        raise GraphError("migrations takes a list, oldest first, such as migrations=[add_total].")
    for number, migration in enumerate(migrations, 1):
        is_function = callable(migration) and not is_async(migration)
        if not is_function and not isinstance(migration, Rename):
            raise GraphError(
                f"Migration {number} must be a Rename, or a plain def that takes and returns a "
                f"dict of the stored fields, not {migration!r}."
            )
    return tuple(migrations)
