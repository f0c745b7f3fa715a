"""The setting that says whether a store is encrypted, and each process's check against it.

A rotation changes the setting while other processes are at work. They look at it again before any
write that comes `RECHECK_SECONDS` after their last look, and the rotation waits for longer than
that. So none goes on writing plain rows, or under a key that is about to be thrown away.
"""

from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, Literal

from msgspec import DecodeError, Struct, json

from stepstream.checkpoint.format import places
from stepstream.checkpoint.format.body_codec import KEY_VARIABLE, BodyCodec, missing_key
from stepstream.checkpoint.sql.database import Database, Routine, Transaction
from stepstream.checkpoint.sql.migration import READ_REGISTRATIONS, registrations_from
from stepstream.errors import StoreError, missing_extra

if TYPE_CHECKING:
    from stepstream.checkpoint.encryption.cipher import Key

RECHECK_SECONDS = 2.0

Stage = Literal["prepared", "encrypting", "encrypted"]
"""A plain store is *prepared* so that processes with and without the key can share it, and all
still write plain rows. While it is *encrypting*, the key is needed and plain rows are still read.
"""

_READ = Routine("SELECT value FROM stepstream_settings WHERE name = 'encryption'")
_ADD = "INSERT INTO stepstream_settings (name, value) VALUES ('encryption', ?) ON CONFLICT (name) "
_PLAIN = BodyCodec()


class EncryptionStatus(Struct, frozen=True):
    """The setting `encryption`. A plain store has none."""

    stage: Stage
    key: str
    """The id of the key that every process must have."""
    retired: list[str]
    """The ids of the keys that nothing may be written under any more."""
    proof: str
    """Nothing, encrypted under `key` with the other fields as its place, so none can be forged."""


class Keyring:
    """A process's keys for one store, newest first. It may have none."""

    def __init__(self, secrets: Sequence[bytes]) -> None:
        self.keys: list[Key] = _load(secrets) if secrets else []
        self._codec, self._checked = _PLAIN, -RECHECK_SECONDS

    def codec(self, database: Database, write: bool) -> BodyCodec:
        """In the database's thread: the codec for a transaction. Raises if the keys do not fit.

        A reader with no key needs no look at the setting, since it knows an encrypted row by sight.
        """
        if (write or self.keys) and (now := monotonic()) >= self._checked + RECHECK_SECONDS:
            status = database.transact(read_status, write=False)
            if status is None and self.keys:
                status = database.transact(lambda sql: self._begin(sql, write), write)
            self._codec = self._codec_for(status)
            if status is not None or not self.keys:
                self._checked = now
        return self._codec

    def expire(self) -> None:
        """Have the next transaction look at the setting."""
        self._checked = -RECHECK_SECONDS

    def verify(self, status: EncryptionStatus) -> None:
        """Raise unless this process has the store's key, and `status` was written with that."""
        from stepstream.checkpoint.encryption.cipher import Cipher

        ids = [key.id for key in self.keys]
        if status.key not in ids:
            raise StoreError(
                f"The store is encrypted under the key with the id {status.key}, and was opened "
                f"with the wrong key: {', '.join(ids)}. Put the store's key in {KEY_VARIABLE} or "
                "key=. A new key goes in front of it, with a comma between them or in a list."
            )
        try:
            place = places.status(status.stage, status.retired)
            Cipher(self.keys, None).decode(bytes.fromhex(status.proof), place)
        except (StoreError, ValueError):
            raise _damaged() from None

    def status(self, stage: Stage, retired: Sequence[str] = ()) -> EncryptionStatus:
        """The setting for a store whose key is the newest here."""
        from stepstream.checkpoint.encryption.cipher import Cipher

        key = self.keys[0]
        proof = Cipher([key], key).encode(b"", places.status(stage, retired))
        return EncryptionStatus(stage, key.id, list(retired), proof.hex())

    def _begin(self, sql: Transaction, write: bool) -> EncryptionStatus | None:
        """A store that holds nothing becomes an encrypted one with its first write."""
        has_bodies = _has_bodies(sql)
        if write and not has_bodies:
            sql.run(_ADD + "DO NOTHING", json.encode(self.status("encrypted")).decode())
        status = read_status(sql)  # last, as another process may have begun to use the store
        if status is None and has_bodies:
            raise StoreError(
                "The store has plain rows, and was opened with a key. Encrypt it with "
                f"`stepstream keys rotate`, or open it with no key: unset {KEY_VARIABLE}, or pass "
                "key=[]."
            )
        return status

    def _codec_for(self, status: EncryptionStatus | None) -> BodyCodec:
        if not self.keys:
            if status is not None and status.stage != "prepared":
                raise missing_key()
            return _PLAIN
        from stepstream.checkpoint.encryption.cipher import Cipher

        if status is None:
            return Cipher(self.keys, self.keys[0])
        self.verify(status)
        newest = next(key for key in self.keys if key.id not in status.retired)
        writer = None if status.stage == "prepared" else newest
        return Cipher(self.keys, writer, reads_plain=status.stage != "encrypted")


def read_status(sql: Transaction) -> EncryptionStatus | None:
    found = sql.run(_READ)
    try:
        return json.decode(found[0][0], type=EncryptionStatus) if found else None
    except (DecodeError, TypeError):
        raise _damaged() from None


def write_status(sql: Transaction, status: EncryptionStatus) -> None:
    sql.run(_ADD + "DO UPDATE SET value = excluded.value", json.encode(status).decode())


def _has_bodies(sql: Transaction) -> bool:
    registrations = registrations_from(sql.run(READ_REGISTRATIONS)).values()
    tables = ["stepstream_log", *(table for each in registrations for table in each.bodies)]
    return any(sql.run(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)


def _load(secrets: Sequence[bytes]) -> "list[Key]":
    try:
        from stepstream.checkpoint.encryption.cipher import Key
    except ImportError as error:
        raise missing_extra("A store with a key", "encryption") from error
    return list(map(Key, secrets))


def _damaged() -> StoreError:
    return StoreError(
        "The store's setting 'encryption' is damaged, or was changed without the key."
    )
