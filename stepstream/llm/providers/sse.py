"""Server-sent events, from bytes to the data of each.

httpx2 has a reader, but one that is left early leaves async generators for trio to warn about.
This one also never decodes, so a character that spans two reads needs no care.
"""

from stepstream.llm.providers.failures import ProviderFailure

_MOST_BYTES = 32 * 1024 * 1024


class EventReader:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of the events that `chunk` completes."""
        events = []
        self._size += len(chunk)
        for line in self._lines(chunk):
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line:
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data, self._size = [], 0
        if self._size > _MOST_BYTES:
            raise ProviderFailure(f"sent an event of more than {_MOST_BYTES // 2**20} MB")
        return events

    def _lines(self, chunk: bytes) -> list[bytes]:
        if self._after_return or b"\r" in chunk:
            rest = chunk.removeprefix(b"\n") if self._after_return else chunk
            self._after_return = chunk.endswith(b"\r")
            chunk = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, unfinished = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += unfinished
        return lines
