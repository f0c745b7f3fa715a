"""Chooses the protocol's events among those that a hosted app has put in its run's journal."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Raw, json

from stepstream.langgraph import hosted
from stepstream.langgraph.protocol.shapes import error_of
from stepstream.langgraph.protocol.translator import Emitted, Translator, split
from stepstream.runs import Event

_CLASS_NAME = re.compile(r"(\w+)\(")


class HostedTranslator(Translator):
    """The journal has LangGraph's own events, so most only have to be chosen."""

    def _translate(self, event: Event) -> Iterable[Emitted]:
        found = hosted.stream_event(event)
        if found is None:
            return ()
        name, data = found
        mode, _, namespace = name.partition("|")
        if mode == "messages" and "messages" in self._modes:
            message, about = map(bytes, json.decode(data, type=tuple[Raw, Raw]))
            return self._message(split(namespace), message, about)
        if ("messages-tuple" if mode == "messages" else mode) not in self._modes:
            return ()
        if mode in ("checkpoints", "debug") and b'"error":"' in data and not self._inspect:
            data = _without_error_texts(data, is_wrapped=mode == "debug")
        return ((name.encode(), data),)


def _without_error_texts(data: bytes, is_wrapped: bool) -> bytes:
    """A checkpoint that is gone on from lists its tasks with the errors that they had."""
    event = json.decode(data)
    for task in (event["payload"] if is_wrapped else event).get("tasks", ()):
        if task.get("error"):
            task["error"] = error_in(task["error"], inspect=False)["error"]
    return json.encode(event)


def error_in(error: object, inspect: bool) -> dict[str, Any]:
    """A task's error, which LangGraph has stored as its `repr`."""
    text = error if isinstance(error, str) else repr(error)
    named = _CLASS_NAME.match(text)
    return error_of(named[1] if named else "Exception", text, inspect)
