"""Reads a run's whole journal from the store."""

from collections.abc import Iterator
from functools import partial

from msgspec import Struct, json

from stepstream import MessagesPart
from stepstream.checkpoint import Transaction
from stepstream.extend import OpenMessages
from stepstream.modes import discard_of
from stepstream.runs.journal.entries import JournalEntry, Reserved, Settled, Whole, decode_entries
from stepstream.runs.tables import PARTS_BODY

_PAGE = 256


class Bookmark(Struct):
    """Where a journal ends, and the parts that withdraw what its unfinished tasks had streamed."""

    number: int = 0
    seq: int = 0
    """The first that no reader can have seen."""
    discards: list[MessagesPart] = []


def read_bookmark(sql: Transaction, run: str) -> Bookmark:
    """Find where the next job for the run goes on."""
    mark = Bookmark()
    unsettled = OpenMessages[MessagesPart]()
    for number, upto, entries in _groups(sql, run):
        reserved = [entry.upto for entry in entries if type(entry) is Reserved]
        mark.number, mark.seq = number, reserved[-1] if reserved else upto
        for item in _about_messages(entries):
            if isinstance(item, MessagesPart):
                unsettled.add(item.data, partial(discard_of, item), item.task)
            else:
                unsettled.settle(item)
    mark.discards = list(unsettled)
    return mark


def streamed_messages(sql: Transaction, run: str) -> Iterator[MessagesPart | str]:
    """Each chunk that the run has stored, and between them the id of each task that has settled."""
    for _, _, entries in _groups(sql, run):
        yield from _about_messages(entries)


def _about_messages(entries: list[JournalEntry]) -> Iterator[MessagesPart | str]:
    for entry in entries:
        if type(entry) is Settled:
            yield json.decode(entry.task)
        elif type(entry) is Whole and entry.type == "messages":
            yield json.decode(entry.json, type=MessagesPart)


def _groups(sql: Transaction, run: str) -> Iterator[tuple[int, int, list[JournalEntry]]]:
    """The number, the `upto` and the entries of each group, a page in memory at a time."""
    number = 0
    while page := sql.run(
        "SELECT number, upto, body FROM stepstream_parts WHERE run = ? AND number > ? "
        "ORDER BY number LIMIT ?",
        *(run, number, _PAGE),
    ):
        for number, upto, body in page:
            yield number, upto, decode_entries(PARTS_BODY.decode(sql, body, run, number))
