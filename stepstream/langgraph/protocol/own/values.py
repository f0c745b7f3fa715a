"""A state's values between our JSON and the protocol's, which differ only in their messages."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import RemoveMessage, convert_to_messages
from msgspec import Raw, ValidationError, convert, json

from stepstream import to_json
from stepstream.engine import GraphDescription
from stepstream.extend import plain_json
from stepstream.llm import AddMessages, Message, Remove
from stepstream.llm.langchain import from_langchain, to_langchain
from stepstream.runs import CONVERSATION, InputError
from stepstream.server import decode_fields

_TYPES = {"user": "human", "assistant": "ai", "system": "system"}
_PLAIN_KEYS = frozenset({"role", "content", "id"})

_decode_items = json.Decoder(list[Raw]).decode


def message_keys(graph: GraphDescription) -> frozenset[str]:
    """The JSON keys of the fields that hold a conversation, in a graph or any of its subgraphs."""
    keys = graph.json_keys
    own = {keys[name] for name, each in graph.reducers.items() if isinstance(each, AddMessages)}
    return frozenset(own.union(*map(message_keys, filter(None, graph.nodes.values()))))


class ShownValues:
    """Writes states and updates for clients. It remembers each message, since most recur."""

    def __init__(self, keys: frozenset[str]) -> None:
        self._keys = keys
        self._shown: dict[bytes, Raw] = {}

    def _holds_messages(self, key: str, is_nested: bool) -> bool:
        """A graph that a node calls is not described, so there the usual name must do."""
        return key in self._keys or (is_nested and key == CONVERSATION)

    def state(self, text: bytes | Raw, is_nested: bool) -> dict[str, Raw]:
        """The fields of a state, given as JSON."""
        fields = decode_fields(text)
        for key, value in fields.items():
            if self._holds_messages(key, is_nested) and _first_byte(value) == b"[":
                fields[key] = Raw(json.encode(list(map(self._message, _decode_items(value)))))
        return fields

    def update(self, text: Raw, is_nested: bool) -> tuple[dict[str, Raw], list[Raw]]:
        """The fields of an update, given as JSON, and the messages that it writes."""
        fields, messages = decode_fields(text), list[Raw]()
        for key, value in fields.items():
            if self._holds_messages(key, is_nested):
                written = list(map(self._message, _items_in(value)))
                fields[key] = Raw(json.encode(written))
                messages += written
        return fields, messages

    def _message(self, item: Raw) -> Raw:
        text = bytes(item)
        if text not in self._shown:
            self._shown[text] = Raw(_as_langchains(text))
        return self._shown[text]


def _first_byte(text: Raw) -> bytes:
    return bytes(memoryview(text)[:1])


def _items_in(write: Raw) -> Iterator[Raw]:
    """The messages of a write, which may be an `Overwrite` or a subgraph's several writes."""
    start = _first_byte(write)
    fields = decode_fields(write) if start == b"{" else {}
    if start == b"[":
        for item in _decode_items(write):
            yield from _items_in(item)
    elif fields.keys() in ({"value"}, {"values"}):
        yield from _items_in(*fields.values())
    else:
        yield write


def _as_langchains(text: bytes) -> bytes:
    """One of our messages or removals as LangChain's. Anything else stays as it is."""
    fields = json.decode(text)
    if not isinstance(fields, dict) or "id" not in fields or "type" in fields:
        return text
    if fields.keys() <= {"id", "missing_ok"}:
        return removal(fields["id"])
    if fields.keys() <= _PLAIN_KEYS and fields.get("role") in _TYPES:  # ten times as quick
        plain = {"type": _TYPES[fields["role"]], "content": fields.get("content", "")}
        extras: dict[str, Any] = {"additional_kwargs": {}, "response_metadata": {}, "name": None}
        calls: dict[str, Any] = {"tool_calls": []} if plain["type"] == "ai" else {}
        return json.encode({**plain, "id": fields["id"], **extras, **calls})
    try:
        return to_json(to_langchain(convert(fields, Message)))
    except ValidationError:
        return text


def removal(id: str) -> bytes:
    """The message that tells a client to drop another."""
    return json.encode({"type": "remove", "id": id, "content": ""})


def written_by_client(graph: GraphDescription, given: Any, where: str) -> dict[str, Any]:
    """A client's update, with LangChain's messages as ours where a field holds ours."""
    if not isinstance(given, dict):
        raise InputError(f"`{where}` must be a JSON object.")
    keys, update = graph.json_keys, dict(given)
    for name, reducer in graph.reducers.items():
        if type(reducer) is AddMessages and update.get(keys[name]) is not None:
            write = update[keys[name]]
            try:
                update[keys[name]] = list(map(_as_ours, write if type(write) is list else [write]))
            except (KeyError, NotImplementedError, TypeError, ValueError) as error:
                problem = f"`{where}` has a message in {name!r} that cannot be read: {error}"
                raise InputError(problem) from None
    return update


def _is_users_text(item: dict[str, Any]) -> bool:
    return item["type"] == "human" and isinstance(item.get("content"), str)


def _as_ours(item: Any) -> Any:
    """OpenAI's form and plain text are ours too, and are left for the reducer."""
    if isinstance(item, list):
        item = tuple(item)  # a role and its content
    elif not isinstance(item, dict) or "type" not in item:
        return item
    elif item.keys() <= {"type", "content", "id"} and _is_users_text(item):
        return {"role": "user", "content": item["content"], "id": item.get("id")}
    [message] = convert_to_messages([plain_json(item) if isinstance(item, dict) else item])
    if isinstance(message, RemoveMessage):
        return Remove(str(message.id))
    return json.decode(to_json(from_langchain(message)))
