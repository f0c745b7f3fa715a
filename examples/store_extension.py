"""A store extension: reviewers' notes on a thread, which go when the thread does.

Run it with: python examples/store_extension.py [PATH_OR_URL]
"""

import asyncio
import sys

import msgspec

from stepstream import START, StateGraph, open_store
from stepstream.checkpoint import Store, Transaction
from stepstream.extend import (
    BYTES,
    INTEGER,
    TEXT,
    BodyColumn,
    Column,
    InsertTarget,
    StoreExtension,
    Table,
    find_row,
    thread_key,
)

NOTES = Table(
    "notes",
    {"thread_key": Column(TEXT), "number": Column(INTEGER), "text": Column(BYTES, is_body=True)},
    keys="PRIMARY KEY (thread_key, number)",
    thread_key="thread_key",
)
NEW_NOTE = InsertTarget(NOTES)
NOTE_TEXT = BodyColumn(NOTES, "text")


class Notes(StoreExtension):
    name = "notes"
    tables = (NOTES,)


async def add_note(store: Store, thread: str, text: str) -> None:
    def work(sql: Transaction) -> None:
        # This also locks the thread, so nobody can delete it or take the same number meanwhile.
        if find_row(sql, thread) is None:
            raise LookupError(f"There is no thread {thread!r}.")
        key = thread_key(thread)
        [(count,)] = sql.run("SELECT count(*) FROM notes WHERE thread_key = ?", key)
        NEW_NOTE.insert(sql, [(key, count + 1, text.encode())])

    await store.write(work)


async def notes_on(store: Store, thread: str) -> list[str]:
    def work(sql: Transaction) -> list[str]:
        key = thread_key(thread)
        rows = sql.run("SELECT number, text FROM notes WHERE thread_key = ? ORDER BY number", key)
        return [NOTE_TEXT.decode(sql, text, key, number).decode() for number, text in rows]

    return await store.read(work)


class Ticket(msgspec.Struct):
    question: str
    reply: str = ""


graph = StateGraph(Ticket)
graph.add_node("reply", lambda ticket: {"reply": f"We are looking into: {ticket.question}"})
graph.add_edge(START, "reply")


async def main(where: str = ":memory:") -> None:
    async with open_store(where, extensions=[Notes()]) as store:
        app = graph.compile(store=store)
        for thread in ("ticket-1", "ticket-2"):
            await app.invoke({"question": "Where is my lamp?"}, thread=thread)
            await add_note(store, thread, "Too vague.")
        await add_note(store, "ticket-2", "Asked the warehouse.")

        await store.delete("ticket-1")
        for thread in ("ticket-1", "ticket-2"):
            print(f"{thread}: {await notes_on(store, thread)}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
