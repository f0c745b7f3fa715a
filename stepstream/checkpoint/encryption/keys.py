"""Makes keys, and reads those that a user gives. No message here ever shows one."""

import os
from binascii import a2b_base64, b2a_base64
from collections.abc import Sequence
from contextlib import suppress

from stepstream.checkpoint.format.body_codec import KEY_VARIABLE
from stepstream.errors import StoreError

Keys = str | bytes | Sequence[str | bytes] | None
"""What `open_store` takes as its `key`."""

_KEY_BYTES = 32
_FROM_URL_SAFE = str.maketrans("-_", "+/")


def new_key() -> str:
    """Make a random key for `open_store`.

    Returns:
        The key, as base64 text. Without it, a store that it has encrypted cannot be read.
    """
    return b2a_base64(os.urandom(_KEY_BYTES), newline=False).decode()


def read_keys(given: Keys) -> list[bytes]:
    """The keys in `given`, newest first. If that is None, those in the environment."""
    source = "key="
    if given is None:
        given, source = os.environ.get(KEY_VARIABLE, ()), KEY_VARIABLE
    if isinstance(given, str):
        given = given.split(",")
    keys = given if isinstance(given, list | tuple) else [given]
    return [
        _read_key(key, source if len(keys) == 1 else f"Key {number} of {source}")
        for number, key in enumerate(keys, 1)
    ]


def _read_key(key: object, source: str) -> bytes:
    if isinstance(key, bytes) and len(key) == _KEY_BYTES:
        return key
    if isinstance(key, str | bytes):
        with suppress(ValueError):
            text = key if isinstance(key, str) else key.decode()
            raw = a2b_base64(text.strip().translate(_FROM_URL_SAFE), strict_mode=True)
            if len(raw) == _KEY_BYTES:
                return raw
    # An empty one is refused too, or a secret that failed to load would leave a new store plain.
    fault = "is empty" if key in ("", b"") else "is not a key"
    raise StoreError(
        f"{source} {fault}. A key is {_KEY_BYTES} random bytes, or those in base64: 44 characters "
        "that end with '='. Make one with: stepstream keys new"
    )
