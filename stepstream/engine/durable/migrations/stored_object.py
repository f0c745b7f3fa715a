"""Packs and unpacks the values that a migration sees, some of whose classes no longer fit."""

from typing import Any

from stepstream.checkpoint.format.codec import TAG, Packer, Unpacker, bare_name

SET_FIELDS = "$set"
"""The part of a packed pydantic model that names the fields which were set."""


class StoredObject(dict[str, Any]):
    """The fields of a stored value whose class is gone, or can no longer hold them.

    They can be used as attributes too, so a migration that was written for the class goes on
    working once the class has changed. If this is returned, it is stored under the same class.
    """

    def __init__(self, name: str, parts: dict[str, Any]) -> None:
        super().__init__({key: part for key, part in parts.items() if not key.startswith(TAG)})
        hidden = {key: part for key, part in parts.items() if key.startswith(TAG)}
        vars(self).update(_hidden={TAG: name, **hidden}, _stored_fields=frozenset(self))

    def __getattribute__(self, name: str) -> Any:
        # A field such as `items` comes before the dict's method of that name.
        return self[name] if name in self else super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        parts = _parts_of(self)
        return StoredObject, (parts.pop(TAG), parts)

    def __repr__(self) -> str:
        return f"<stored {bare_name(vars(self)['_hidden'][TAG])} {super().__repr__()}>"


def _parts_of(stored: StoredObject) -> dict[str, Any]:
    fields = dict(dict.items(stored))
    parts: dict[str, Any] = vars(stored)["_hidden"] | fields
    if SET_FIELDS in parts:
        unset = vars(stored)["_stored_fields"] - set(parts[SET_FIELDS].split(","))
        parts[SET_FIELDS] = ",".join(sorted(fields.keys() - unset))
    return parts


class MigrationPacker(Packer):
    """Also packs a `StoredObject`, and any model, since one may be meant only for the next step."""

    def __init__(self, packer: Packer) -> None:
        super().__init__(packer.types, open_ended=True)

    def view(self, value: Any) -> list[Any] | dict[str, Any] | None:
        return _parts_of(value) if type(value) is StoredObject else super().view(value)


class MigrationUnpacker(Unpacker):
    """Gives a `StoredObject` for each value that cannot be rebuilt."""

    def _build(self, name: str, contents: dict[str, Any]) -> Any:
        try:
            return super()._build(name, dict(contents))
        except Exception:
            return StoredObject(name, contents)
