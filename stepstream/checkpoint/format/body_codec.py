"""The last step on a body's way into the database, and the first on its way out."""

from hashlib import blake2b

from stepstream.checkpoint.format.places import Place
from stepstream.errors import StoreError

KEY_VARIABLE = "STEPSTREAM_KEY"
ENCRYPTED = b"\xc1SSE1\x00"
"""What an encrypted body begins with. No msgpack or JSON does."""
ENCRYPTED_DIGEST = "~"
"""What an encrypted digest begins with."""


class DamagedBody(StoreError):
    """An encrypted body is not what was written in its place."""


def missing_key() -> StoreError:
    """The error for a process that has no key, and meets a store that needs one."""
    return StoreError(
        f"The store is encrypted, and no key was given. Set {KEY_VARIABLE}, or pass key= to "
        "open_store."
    )


class BodyCodec:
    """Turns a body into the bytes that are stored, and back. This one, for no key, changes nothing.

    A body is a column that may hold users' values: that of a record or a snapshot, or any of an
    extension's that is marked `is_body`. Each passes through its transaction's codec, with its
    *place*: the names and keys that say where it is stored. A store with a key encrypts it, so
    that it can be read only in that place. Extensions use `BodyColumn`, which works out the place.

    Digests are made of the plain bytes, and replication carries those, so two stores may have
    different keys.

    Attributes:
        has_key: Whether the store was opened with a key, so that what it stores may be encrypted.
    """

    has_key = False

    def encode(self, body: bytes, place: Place) -> bytes:
        """Prepare a body for storing.

        Args:
            body: The plain bytes.
            place: Where it will be stored.

        Returns:
            The bytes to store.
        """
        return body

    def decode(self, stored: bytes, place: Place) -> bytes:
        """Undo `encode`.

        Args:
            stored: The bytes that the database holds.
            place: Where they are.

        Returns:
            The plain bytes.

        Raises:
            StoreError: If they need a key that the store lacks, or were changed or moved.
        """
        if type(stored) is bytes and stored.startswith(ENCRYPTED):  # a damaged one may be no bytes
            raise missing_key()
        return stored

    def encode_digest(self, digest: str, place: Place) -> str:
        """Prepare a hash of users' values for storing, where it could confirm a guess at them.

        Args:
            digest: The hash, as hex digits or in JSON.
            place: Whose it is.

        Returns:
            The text to store. Under one key it is always the same, so SQL can compare it.
        """
        return digest

    def decode_digest(self, stored: str, place: Place) -> str:
        """Undo `encode_digest`.

        Args:
            stored: The text that the database holds.
            place: Whose it is.

        Returns:
            The hash. For one that was changed or moved, text that equals no hash.

        Raises:
            StoreError: If it needs a key that the store lacks.
        """
        if type(stored) is str and stored.startswith(ENCRYPTED_DIGEST):
            raise missing_key()
        return stored

    def hash(self, data: bytes) -> bytes:
        """Hash users' values, to find a row of a cache by. With a key, it confirms no guess.

        The hash changes with the key, so its table must be marked `is_cache`.

        Args:
            data: The values.

        Returns:
            16 bytes.
        """
        return blake2b(data, digest_size=16).digest()
