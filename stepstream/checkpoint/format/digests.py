"""The chain of hashes that ties each record to all those before it."""

from hashlib import blake2b

from msgspec import msgpack

from stepstream.checkpoint.format.records import Record

_encode = msgpack.Encoder().encode


def digest_of(
    previous: str, position: int, kind: str, status: str, time: float, body: bytes
) -> str:
    """The digest of a record with these fields, after the one whose digest is `previous`."""
    hasher = blake2b(_encode((previous, position, kind, status, time)), digest_size=8)
    hasher.update(body)
    return hasher.hexdigest()


def follows(record: Record, previous: str) -> bool:
    """Whether `record` is whole, and was written after the record whose digest is `previous`."""
    try:
        return record.digest == digest_of(
            previous, record.position, record.kind, record.status, record.time, record.body
        )
    except TypeError:  # SQLite lets a damaged column hold any type
        return False
