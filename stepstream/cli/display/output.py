"""Standard output, for programs and for people."""

import re
import sys
from collections.abc import Iterable
from typing import Any, BinaryIO

import msgspec

from stepstream import to_json
from stepstream.cli.display.text import one_line
from stepstream.cli.exits import OutputClosed

_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")  # JSON allows these, and some terminals obey them


class StandardOutput:
    """Writes UTF-8 to what was standard output when it was made, and flushes at once."""

    def __init__(self) -> None:
        self._file: BinaryIO = sys.stdout.buffer

    def json(self, value: Any) -> None:
        self._write(_C1_CONTROL.sub(lambda c1: b"\\u%04x" % c1[1][0], to_json(value)) + b"\n")

    def text(self, text: str) -> None:
        """Write text that is already safe to print."""
        self._write(text.encode())

    def lines(self, lines: Iterable[str]) -> None:
        self.text("".join(f"{one_line(line)}\n" for line in lines))

    def _write(self, data: bytes) -> None:
        try:
            self._file.write(data)
            self._file.flush()
        except BrokenPipeError:
            raise OutputClosed from None


def json_text(value: Any) -> str:
    """`value` as one line of JSON for people to read."""
    return one_line(msgspec.json.format(to_json(value), indent=0).decode())


def plain_text(value: Any) -> str:
    """The same, but text goes without its quotes."""
    return one_line(value) if isinstance(value, str) else json_text(value)


def json_lines(value: Any) -> list[str]:
    return msgspec.json.format(to_json(value)).decode().split("\n")
