"""Reads a thread as a chat UI is to see it when no run is there to follow."""

from typing import Any

from msgspec import Raw, Struct, json

from stepstream import CompiledGraph, InterruptPart, Result, ValuesPart, to_json
from stepstream.concurrency import off_loop
from stepstream.control import Interrupt
from stepstream.engine import describe, states_so_far
from stepstream.llm import Message
from stepstream.runs import CONVERSATION
from stepstream.server.ui.replies import latest_turn
from stepstream.server.ui.wire import conversation_in, decode_fields, interrupts_in


class StoredChat(Struct, frozen=True):
    """A thread's public fields as JSON, its conversation if it has one, and where it stands."""

    fields: dict[str, Raw]
    messages: list[Message] | None
    found: Result[Any]

    @property
    def interrupts(self) -> list[Interrupt]:
        return interrupts_in(Raw(to_json(self.found.interrupts)))

    def parts(self) -> list[bytes]:
        """The parts of a run that would find the thread like this, and do nothing."""
        found = self.found
        conversation = {} if self.messages is None else {CONVERSATION: self.messages}
        parts = [to_json(ValuesPart({**self.fields, **conversation}))]
        if found.status != "completed":
            stop = InterruptPart(found.interrupts, next=found.next, reason=found.reason)
            parts.append(to_json(stop))
        return parts


async def load_chat(app: CompiledGraph[Any], thread: str) -> StoredChat:
    """Read a thread. Its conversation has what was shown of a step that is not over, too.

    An approval holds up a step in which other calls have their results, or an agent that is a node.
    """
    found = await app.get_state(thread)
    so_far = [] if not found.next else await states_so_far(app, thread, found.checkpoint_id)
    shown = so_far if found.status == "waiting" else so_far[:1]
    return await off_loop(_chat_of, describe(app).without_private(found.state), shown, found)


def _chat_of(state: Any, so_far: list[Any], found: Result[Any]) -> StoredChat:
    fields = decode_fields(to_json(state))
    stored = _conversation(fields)
    if stored is None:
        return StoredChat(fields, None, found)
    by_id = {message.id: message for message in stored}
    for later in so_far:
        # A subgraph may have been sent a conversation of its own, which no stream has shown.
        for message in latest_turn(_conversation(decode_fields(to_json(later))) or ()):
            by_id.setdefault(message.id, message)
    return StoredChat(fields, list(by_id.values()), found)


def _conversation(fields: dict[str, Raw]) -> list[Message] | None:
    return conversation_in(json.decode(fields.get(CONVERSATION, b"null")))
