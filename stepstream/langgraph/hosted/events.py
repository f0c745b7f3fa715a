"""A hosted app's stream events, as parts of its run's journal and back.

An event is written as JSON once, where it is made. That of a message is the `original` of a
`MessageChunk`, so that it is sent before it is stored, and is withdrawn after a crash. Any other is
the data of a custom part. Both are `{"langgraph_event": name, "data": ...}`.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage
from msgspec import Raw, Struct, ValidationError, json

from stepstream import MessageChunk
from stepstream.extend import OuterTask
from stepstream.langgraph.inner_tasks import InnerTasks, Path
from stepstream.langgraph.to_json import to_json
from stepstream.runs import Event

MODES = ("custom", "messages")
"""The modes of ours in which a hosted app's events are."""

_PLACE = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")
_CLASS_NAME = re.compile(r"(\w+)\(")
_TOOL_FAILED = "The tool raised an exception."
"""No event has an exception's text, since every route that streams a run sends its journal."""


class StreamEvent(NamedTuple):
    """An event of LangGraph's protocol.

    Attributes:
        name: Its mode, such as `"values"`, or for a subgraph's, `"values|node:task"`.
        data: Its data, as JSON.
    """

    name: str
    data: bytes


class _Named(Struct, frozen=True, gc=False):
    langgraph_event: str
    data: Raw


class _Custom(Struct):
    data: Raw


class _Chunk(Struct):
    message_id: str
    text: str
    kind: str
    original: _Named | None = None


class _Messages(Struct):
    data: _Chunk
    namespace: list[str]
    node: str | None


_decode_custom, _decode_messages = json.Decoder(_Custom).decode, json.Decoder(_Messages).decode
_decode_named = json.Decoder(_Named).decode


def stream_event(event: Event) -> StreamEvent | None:
    """Give the event of LangGraph's protocol that a part of a hosted app's run stands for.

    A message that is withdrawn gives a `messages` event with a message of the type `remove`.

    Args:
        event: The part, from `Runs.follow`.

    Returns:
        The event, or None for a part that is ours alone, such as the run's last.
    """
    if event.type == "messages":
        return _message_event(_decode_messages(event.json))
    if event.type != "custom":
        return None
    data = _decode_custom(event.json).data
    try:
        named = _decode_named(data)
    except ValidationError:  # the app has called code that uses our own `emit`
        return StreamEvent("custom", bytes(data))
    return StreamEvent(named.langgraph_event, bytes(named.data))


def _message_event(part: _Messages) -> StreamEvent | None:
    chunk = part.data
    if chunk.original is not None:
        return StreamEvent(chunk.original.langgraph_event, bytes(chunk.original.data))
    if chunk.kind not in ("discard", "text"):  # text comes from a model of ours
        return None
    kind = "remove" if chunk.kind == "discard" else "AIMessageChunk"
    message = {"type": kind, "id": chunk.message_id, "content": chunk.text}
    name = "|".join(["messages", *part.namespace[1:]])
    return StreamEvent(name, json.encode([message, {"langgraph_node": part.node}]))


class EventSender:
    """Sends LangGraph's events as parts of `task`, and its messages as those of its `tasks`."""

    def __init__(self, task: OuterTask, tasks: InnerTasks) -> None:
        self._task, self._tasks = task, tasks
        self._metadata: Mapping[str, Any] | None = None
        """That of the latest message. A model's tokens share one, so it is written only once."""
        self._metadata_json = Raw()

    async def send(self, path: Path, mode: str, data: Any) -> None:
        name = "|".join((mode, *path))
        if mode == "messages":
            return await self._send_message(name, *data)
        if mode == "checkpoints":
            data = _without_settings(data)
        elif mode == "debug" and data["type"] == "checkpoint":
            data = data | {"payload": _without_settings(data["payload"])}
        elif mode == "tools" and data["event"] == "tool-error":
            data = data | {"message": _TOOL_FAILED}
        return await self._task.emit(_Named(name, Raw(to_json(data))))

    async def _send_message(
        self, name: str, message: BaseMessage, metadata: Mapping[str, Any]
    ) -> None:
        if metadata is not self._metadata:
            self._metadata, self._metadata_json = metadata, Raw(to_json(metadata))
        named = _Named(name, Raw(to_json((message, self._metadata_json))))
        text = str(message.text) if isinstance(message, AIMessage) else ""
        chunk = MessageChunk(str(message.id), text, "text", None, None, (), named)
        task = self._tasks.of_call(metadata)
        if not task.try_emit(chunk):
            await task.emit(chunk)


def class_of(error: object) -> str:
    """The name of the class of a task's error, which LangGraph has stored as its `repr`."""
    named = _CLASS_NAME.match(error if isinstance(error, str) else repr(error))
    return named[1] if named else "Exception"


def _without_settings(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """A `checkpoints` event with nothing of the user in its configs, and no text of an error."""
    shown = dict(checkpoint)
    shown["tasks"] = [  # a checkpoint that is gone on from lists the errors that its tasks had
        task | {"error": class_of(task["error"])} if task.get("error") else task
        for task in shown["tasks"]
    ]
    for key in ("config", "parent_config"):
        if shown.get(key):
            given = shown[key]["configurable"]
            shown[key] = {"configurable": {name: given[name] for name in _PLACE if name in given}}
    return shown
