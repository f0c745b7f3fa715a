"""Turns the chunks of assistants' messages into steps that open, write and close.

Chunks say only what text comes next. Every UI protocol also wants to be told when a stretch of text
or reasoning, or a tool call, begins and ends. A message that is being shown so is a draft.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from stepstream import MessageChunk
from stepstream.extend import OpenMessages
from stepstream.llm import ToolCall
from stepstream.server.ui.shown import ShownMessage, TextKind
from stepstream.server.ui.wire import WirePart


class DraftWriter(ABC):
    """The part of a `Translator` that keeps the drafts. A protocol puts each step in its words."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        """The ids of the messages that need no showing."""
        self._unsettled: OpenMessages[ShownMessage] = OpenMessages()
        """The drafts that a failure of their task would still withdraw."""

    def _settle(self, task: str | None) -> None:
        for draft in self._unsettled.settle(task):
            self._end_draft(draft)

    def _chunk(self, chunk: MessageChunk, part: WirePart) -> None:
        id, kind = chunk.message_id, chunk.kind
        if kind == "discard":
            self._drop([id])
        elif kind == "end":
            if chunk.text:
                self._chunk(MessageChunk(id, chunk.text), part)
            draft = self._unsettled.get(id)
            if draft is not None:
                self._end_draft(draft)
        elif chunk.text or kind == "tool_call":
            draft = self._unsettled.get(id)
            if draft is None or draft.has_ended:  # a task that runs again streams again
                draft = self._new_draft(chunk, part)
            if kind == "tool_call":
                self._add_to_call(draft, chunk)
            else:
                self._switch(draft, kind)
                draft.prose[kind].append(chunk.text)
                self._write(draft, kind, chunk.text)

    def _new_draft(self, chunk: MessageChunk, part: WirePart) -> ShownMessage:
        """Begin the message that `chunk` is a piece of, in place of any earlier one with its id."""
        draft = ShownMessage(chunk.message_id, part)
        self._begin(draft)
        self._known.add(draft.id)
        self._unsettled.remove(draft.id)
        self._unsettled.add(chunk, lambda: draft, part.task)
        return draft

    def _switch(self, draft: ShownMessage, kind: TextKind | None) -> None:
        """Close the text or reasoning that `draft` is writing, and open `kind` instead."""
        if draft.writing != kind:
            if draft.writing is not None:
                self._close(draft, draft.writing)
            draft.writing = kind
            if kind is not None:
                self._open(draft, kind)

    def _add_to_call(self, draft: ShownMessage, chunk: MessageChunk) -> None:
        id = chunk.call_id or next(reversed(draft.calls), draft.id)
        if id not in draft.calls:
            self._switch(draft, None)
            draft.calls[id] = (chunk.tool or "", [])
            self._open_call(draft, id, chunk.tool or "")
        if chunk.text:
            draft.calls[id][1].append(chunk.text)
            self._write_call(draft, id, chunk.text)

    def _end_draft(self, draft: ShownMessage) -> None:
        if not draft.has_ended:
            draft.has_ended = True
            self._switch(draft, None)
            for call in draft.message().tool_calls:
                if not draft.calls[call.id][1]:
                    self._write_call(draft, call.id, call.arguments)
                self._close_call(draft, call)

    def _drop(self, ids: Iterable[str]) -> None:
        """Take messages back, all at once, since a client may be sent the rest again each time."""
        shown = []
        for id in ids:
            draft = self._unsettled.remove(id)
            if draft is not None:
                self._end_draft(draft)
            if id in self._known:
                self._known.remove(id)
                shown.append(id)
        if shown:
            self._withdraw(shown)

    @abstractmethod
    def _begin(self, draft: ShownMessage) -> None:
        """An assistant's message begins."""

    @abstractmethod
    def _open(self, draft: ShownMessage, kind: TextKind) -> None:
        """A stretch of its text or reasoning begins."""

    @abstractmethod
    def _write(self, draft: ShownMessage, kind: TextKind, text: str) -> None:
        """The next piece of that stretch."""

    @abstractmethod
    def _close(self, draft: ShownMessage, kind: TextKind) -> None:
        """That stretch is over."""

    @abstractmethod
    def _open_call(self, draft: ShownMessage, id: str, tool: str) -> None:
        """A tool call begins."""

    @abstractmethod
    def _write_call(self, draft: ShownMessage, id: str, text: str) -> None:
        """The next piece of a call's arguments."""

    @abstractmethod
    def _close_call(self, draft: ShownMessage, call: ToolCall) -> None:
        """A call's arguments are complete."""

    @abstractmethod
    def _withdraw(self, ids: list[str]) -> None:
        """These messages, which have been shown, no longer stand."""
