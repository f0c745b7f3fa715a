"""Encrypts bodies with AES-256-GCM, and digests with AES-SIV. docs/encryption.md has the layout.

GCM's random nonces are safe for about four billion messages under one key, which a busy journal
would reach. So bodies are encrypted under a key that is derived for each day.
"""

import hmac
import os
import time
from collections.abc import Callable, Sequence
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from stepstream.checkpoint.format.body_codec import (
    ENCRYPTED,
    ENCRYPTED_DIGEST,
    KEY_VARIABLE,
    BodyCodec,
    DamagedBody,
)
from stepstream.checkpoint.format.places import Place
from stepstream.errors import StoreError

_ID_BYTES, _DAY_BYTES, _NONCE_BYTES = 4, 4, 12
_DAY_START = len(ENCRYPTED) + _ID_BYTES
_NONCE_START = _DAY_START + _DAY_BYTES
_TEXT_START = _NONCE_START + _NONCE_BYTES
_DIGEST_START = len(ENCRYPTED_DIGEST) + 2 * _ID_BYTES
_SECONDS_PER_DAY = 24 * 60 * 60
_DAYS_CACHED = 1024


class Key:
    """One of the user's keys, as the keys that are derived from it for each purpose."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        id = self._derive(b"id", _ID_BYTES)
        self.id = id.hex()
        """Names the key in rows and messages. It tells nothing about the key."""
        self.body_prefix, self.digest_prefix = ENCRYPTED + id, ENCRYPTED_DIGEST + self.id
        self.for_digests = AESSIV(self._derive(b"digests", 64))
        self.for_hashes = self._derive(b"hashes", 32)
        self.for_day: Callable[[bytes], AESGCM] = lru_cache(_DAYS_CACHED)(self._for_day)

    def _for_day(self, day: bytes) -> AESGCM:
        return AESGCM(self._derive(b"bodies " + day, 32))

    def _derive(self, purpose: bytes, size: int) -> bytes:
        return HKDF(SHA256(), size, salt=None, info=b"stepstream " + purpose).derive(self._secret)


class Cipher(BodyCodec):
    """Reads with any of `keys`, and writes with `writer`. If that is None, it writes plain bytes.

    A plain row is refused unless `reads_plain`, since anyone could have put it there.
    """

    has_key = True

    def __init__(self, keys: Sequence[Key], writer: Key | None, reads_plain: bool = False) -> None:
        self._keys = {key.id: key for key in keys}
        self._writer, self._reads_plain = writer, reads_plain

    def encode(self, body: bytes, place: Place) -> bytes:
        key = self._writer
        if key is None:
            return body
        day = int(time.time() // _SECONDS_PER_DAY).to_bytes(_DAY_BYTES)
        nonce = os.urandom(_NONCE_BYTES)
        encrypted = key.for_day(day).encrypt(nonce, body, _spelt(place))
        return b"".join((key.body_prefix, day, nonce, encrypted))

    def decode(self, stored: bytes, place: Place) -> bytes:
        if type(stored) is not bytes or not stored.startswith(ENCRYPTED):
            self._allow_plain(place)
            return stored
        key = self._key(stored[len(ENCRYPTED) : _DAY_START].hex(), place)
        cipher = key.for_day(stored[_DAY_START:_NONCE_START])
        nonce, encrypted = stored[_NONCE_START:_TEXT_START], memoryview(stored)[_TEXT_START:]
        try:
            return cipher.decrypt(nonce, encrypted, _spelt(place))
        except (InvalidTag, ValueError):
            raise DamagedBody(
                f"{_described(place)} is damaged, or was moved there from another row."
            ) from None

    def encode_digest(self, digest: str, place: Place) -> str:
        key = self._writer
        if key is None or not digest:
            return digest
        return key.digest_prefix + key.for_digests.encrypt(digest.encode(), [_spelt(place)]).hex()

    def decode_digest(self, stored: str, place: Place) -> str:
        if type(stored) is not str or not stored.startswith(ENCRYPTED_DIGEST):
            if stored:
                self._allow_plain(place)
            return stored
        cipher = self._key(stored[len(ENCRYPTED_DIGEST) : _DIGEST_START], place).for_digests
        try:
            return cipher.decrypt(bytes.fromhex(stored[_DIGEST_START:]), [_spelt(place)]).decode()
        except (InvalidTag, ValueError):
            return "damaged"  # as in a plain store, its thread can then be listed and deleted

    def hash(self, data: bytes) -> bytes:
        if self._writer is None:
            return super().hash(data)
        return hmac.digest(self._writer.for_hashes, data, "sha256")[:16]

    def _key(self, id: str, place: Place) -> Key:
        if id not in self._keys:
            raise StoreError(
                f"{_described(place)} is encrypted under the key with the id {id}, which this "
                f"process lacks. Add that key to {KEY_VARIABLE} or key=, after the newest."
            )
        return self._keys[id]

    def _allow_plain(self, place: Place) -> None:
        if not self._reads_plain:
            raise StoreError(
                f"{_described(place)} is a plain row in an encrypted store, so something without "
                "the key has written it. If you trust it, encrypt it with: stepstream keys rotate"
            )


def _spelt(place: Place) -> bytes:
    """A place as associated data. No text in a column has a NUL."""
    return "\0".join(map(str, place)).encode()


def _described(place: Place) -> str:
    what, *keys = place
    return f"The {what} of {', '.join(map(repr, keys))}"
