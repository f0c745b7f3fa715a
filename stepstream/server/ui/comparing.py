"""Compares a client's copies of the conversation and of the state with the thread's own."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw, json, structs

from stepstream import Result, to_json
from stepstream.engine import GraphDescription
from stepstream.llm import AddMessages, Message
from stepstream.runs import CONVERSATION, has_conversation
from stepstream.server.ui.wire import without_provider_data


def changed_fields(
    given: dict[str, Any],
    graph: GraphDescription,
    found: Result[Any] | None,
    stored: dict[str, Any],
) -> dict[str, Any]:
    """The client's state, less what merely comes back from the state that it was sent."""
    writable, reducers, keys = graph.writable, graph.reducers, graph.json_keys
    names = field_names(graph)
    defaults = {keys[name]: value for name, value in graph.defaults().items()}
    sent = Raw(to_json(found.state if found and stored else defaults))
    held = json.decode(without_provider_data(sent)) if given else {}
    changes = {}
    for key, value in given.items():
        name = names.get(key)
        if name is None:  # it is the page's own
            continue
        # A reducer would add the whole value to itself.
        is_folded = name in reducers and (stored or name == CONVERSATION)
        if name in writable and not is_folded and (key not in held or held[key] != value):
            changes[name] = value
    return changes


def places_of(messages: Sequence[Any]) -> dict[str, int]:
    return {message.id: place for place, message in enumerate(messages)}


def is_users(message: Any) -> bool:
    """For our messages and for LangChain's."""
    return (getattr(message, "role", None) or message.type) in ("user", "human")


def takes_messages(graph: GraphDescription) -> bool:
    return has_conversation(graph) and CONVERSATION in graph.writable


def field_names(graph: GraphDescription) -> dict[str, str]:
    """The field that each key of a client's JSON may stand for."""
    keys = graph.json_keys
    return {name: name for name in keys} | {key: name for name, key in keys.items()}


def as_stored(graph: GraphDescription, messages: list[Message]) -> list[Any]:
    """The messages in the field's own class, whose JSON it can read back on another worker."""
    reducer = graph.reducers[CONVERSATION]
    assert isinstance(reducer, AddMessages)
    return list(map(reducer.convert, messages))


def history_of(messages: list[Message]) -> list[Message]:
    """A client's conversation up to its last prompt, with no call in it that is left to be made."""
    end = max((place + 1 for place, m in enumerate(messages) if m.role == "user"), default=0)
    calls = {call.id for message in messages[:end] for call in message.tool_calls}
    answered = {message.tool_call_id for message in messages[:end]}
    history = []
    for message in messages[:end]:
        made = tuple(call for call in message.tool_calls if call.id in answered)
        if message.role == "assistant" and (message.content or made):
            history.append(structs.replace(message, tool_calls=made))
        elif message.role == "user" or message.tool_call_id in calls:
            history.append(message)
    return history
