"""On the run's worker: takes what a queued task sends into the run's stream and log."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw, Struct, json, msgpack

from stepstream.checkpoint.format.bodies import Once, Question
from stepstream.checkpoint.format.codec import Unpacker
from stepstream.checkpoint.format.fold import StoredGraph
from stepstream.checkpoint.sql.queries import from_column
from stepstream.engine.durable.restore import Restorer
from stepstream.engine.graph.plan import Outcome
from stepstream.engine.remote.exceptions import unpack_error
from stepstream.engine.scheduler.attempt import Attempt, discard
from stepstream.errors import ResumeError
from stepstream.modes import parts
from stepstream.modes.parts import MessageChunk
from stepstream.runs.queues.mailbox import (
    Begun,
    Entry,
    Failed,
    Recorded,
    Returned,
    Said,
    Stopped,
)

_CLASSES: dict[str, Any] = {
    "custom": parts.CustomPart,
    "debug": parts.DebugPart,
    "tasks": parts.TasksPart,
    "updates": parts.UpdatesPart,
    "values": parts.ValuesPart,
}


class _Sent(Struct):
    """A part whose data is still JSON, which is how the journal will keep it."""

    type: str
    data: Raw
    namespace: tuple[str, ...]
    node: str | None
    task: str | None
    attempt: int | None
    step: int

    def part(self, cls: Any, data: Any) -> Any:
        return cls(data, self.namespace, self.node, self.task, self.attempt, self.step)


_decode_sent = json.Decoder(_Sent).decode
_decode_chunk = json.Decoder(MessageChunk).decode


class _Speaker(Attempt):
    """Stands for a task of one of the queued task's subgraphs, as the author of its messages."""

    def __init__(self, outer: Attempt) -> None:
        self.frame = outer.frame
        self.latest: _Sent

    def part(self, cls: Any, data: Any) -> Any:
        return self.latest.part(cls, data)


class Relay:
    """Does to `attempt` and its run what the node would have done, had it run here."""

    def __init__(self, attempt: Attempt) -> None:
        assert attempt.frame.run.recorder is not None
        self._attempt, self._frame = attempt, attempt.frame
        self._recorder = attempt.frame.run.recorder
        self._speakers: dict[str | None, _Speaker] = {}
        for call in self._calls:
            self._note_call(call)

    @property
    def _calls(self) -> list[int]:
        return list(self._frame.progress.children.get(self._attempt.index, ()))

    def take(self, entry: Entry) -> None:
        match entry:
            case Begun():
                discard(self._attempt.messages)
                self.discard_unfinished()
            case Said():
                self._say(_decode_sent(entry.json))
            case Recorded(kind="interrupt"):
                self._recorder.ask(self._frame, msgpack.decode(entry.body, type=Question))
            case Recorded(kind="once"):
                self._recorder.remember(self._frame, msgpack.decode(entry.body, type=Once))
            case Recorded():
                self._recorder.adopt(self._frame, entry.kind, entry.body, entry.withdrawn)
                if entry.call is not None:
                    self._note_call(entry.call)

    def _note_call(self, call: int) -> None:
        """Only the log knows how far this graph has come. The engine must know that it began."""
        self._frame.progress.children.setdefault(self._attempt.index, {})[call] = StoredGraph()

    def _say(self, sent: _Sent) -> None:
        attempt = self._attempt
        if sent.type == "messages":
            chunk = _decode_chunk(sent.data)
            self._author(sent, chunk.message_id).put_chunk(chunk)
            return
        if sent.type == "updates" and (speaker := self._speakers.pop(sent.task, None)):
            attempt.inner_messages = attempt.inner_messages or {}
            attempt.inner_messages.update(speaker.messages or ())
        data = json.decode(sent.data) if sent.type == "values" else sent.data
        self._frame.put(sent.part(_CLASSES[sent.type], data))

    def _author(self, sent: _Sent, message: str) -> Attempt:
        if len(sent.namespace) == len(self._frame.namespace):
            return self._attempt
        speaker = (self._attempt.inner_messages or {}).get(message)
        if not isinstance(speaker, _Speaker) or speaker.latest.task != sent.task:
            speaker = self._speakers.setdefault(sent.task, _Speaker(self._attempt))
        speaker.latest = sent
        return speaker

    def discard_unfinished(self) -> None:
        """Withdraw the messages of the subgraphs' tasks that had not finished."""
        while self._speakers:
            discard(self._speakers.popitem()[1].messages)

    def repeat_messages(self, earlier: Iterable[Entry]) -> None:
        """A run that is taken up withdraws all unfinished messages, but this task's go on."""
        standing: dict[str | None, dict[str, list[_Sent]]] = {}
        for entry in earlier:
            if isinstance(entry, Begun):
                standing.clear()
            elif isinstance(entry, Said) and (sent := _decode_sent(entry.json)).type == "updates":
                standing.pop(sent.task, None)
            elif isinstance(entry, Said) and sent.type == "messages":
                chunk, messages = _decode_chunk(sent.data), standing.setdefault(sent.task, {})
                messages.setdefault(chunk.message_id, []).append(sent)
                if chunk.kind == "discard":
                    del messages[chunk.message_id]
        for chunks in (chunks for messages in standing.values() for chunks in messages.values()):
            for sent in chunks:
                self._say(sent)

    def conclude(self, end: Returned | Failed | Stopped) -> Outcome:
        """Return or raise what the node did."""
        attempt, frame = self._attempt, self._frame
        if isinstance(end, Returned):
            plan = frame.above[0] if end.result.parent and frame.above else frame.plan
            return Restorer(self._recorder.thread, frame.packer).outcome(plan, end.result)
        if isinstance(end, Stopped):
            self._speakers.clear()  # the messages of a task that waits do stand
            frame.run.reason = frame.run.reason or end.reason
            raise attempt.suspend(ResumeError(from_column(end.refusal)) if end.refusal else None)
        error = unpack_error(end.error, frame.packer)
        where, attempt.occurrences = Unpacker(frame.packer).unpack([end.where, end.occurrences])
        attempt.calls = set(self._calls)
        if where is not None:
            attempt.blame = {id(error): (error, parts.Part(None, *where))}
        raise error
