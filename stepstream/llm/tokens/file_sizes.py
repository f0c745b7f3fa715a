"""Estimates the tokens of a document or a recording, which only its provider can count."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from math import ceil

from stepstream.llm.files import File

# Providers give a model both the text and a picture of each page.
_PER_PAGE = 2_000
_PER_SECOND = 32
_BYTES_PER_PAGE = 50_000
_BYTES_PER_SECOND = 8_000  # compressed speech, at 64 kbit/s
_MOST_INFLATED = 16 * 2**20
_MOST_REMEMBERED = 1024

_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,256}?stream\r?\n", re.DOTALL)
_READ_SIZE = 4096

_remembered: dict[int, int] = {}
"""By the hash of a file, so that none is kept alive. A conversation is counted at every turn."""


def text_in(file: File) -> str | None:
    """The text of a file that the message holds, if it is of a kind that is text."""
    return _contents(file).decode(errors="replace") if _holds_text(file) else None


def _holds_text(file: File) -> bool:
    kind = file.media_type
    return file.is_inline and (kind.startswith("text/") or kind.endswith(("json", "/xml")))


def estimate(file: File) -> int:
    """The tokens of a file besides `text_in` it. One that is not in the message is as one page."""
    if _holds_text(file):
        return 0
    if not file.is_inline:
        return _PER_PAGE
    key = hash(file)
    tokens = _remembered.get(key)
    if tokens is None:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        data = _contents(file)
        tokens = _PER_SECOND * _seconds(data) if file.is_audio else _PER_PAGE * _pages(data)
        _remembered[key] = tokens
    return tokens


def _contents(file: File) -> bytes:
    try:
        return file.data or b""
    except ValueError:  # bad base64 is the provider's to refuse
        return file.url.encode(errors="replace")


def _seconds(data: bytes) -> int:
    stated_rate = int.from_bytes(data[28:32], "little") if data[8:16] == b"WAVEfmt " else 0
    return ceil(len(data) / (stated_rate or _BYTES_PER_SECOND))


def _pages(data: bytes) -> int:
    """The pages of a PDF. Those of an encrypted one, or of another document, go by its size."""
    counted = sum(len(_PAGE.findall(part)) for part in (data, *_packed_objects(data)))
    return counted or ceil(len(data) / _BYTES_PER_PAGE)


def _packed_objects(data: bytes) -> Iterator[bytes]:
    """The compressed streams in which most PDFs keep their pages' objects, up to a limit."""
    room, place = _MOST_INFLATED, 0
    while room > 0 and (found := _OBJECT_STREAM.search(data, place)):
        inflater, pieces, place = zlib.decompressobj(), [], found.end()
        with suppress(zlib.error):
            while room > 0 and place < len(data) and not inflater.eof:
                pieces.append(inflater.decompress(data[place : place + _READ_SIZE], room))
                room -= len(pieces[-1])
                place = min(place + _READ_SIZE, len(data)) - len(inflater.unused_data)
        yield b"".join(pieces)
