"""Writes LangGraph's values as the JSON that its clients expect."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.types import Send
from msgspec import Raw, json

import stepstream


def _simpler(value: Any) -> Any:
    if isinstance(value, BaseMessage):  # this is several times quicker than `model_dump`
        return value.__dict__ | value.model_extra if value.model_extra else value.__dict__
    if isinstance(value, Send):
        return {"node": value.node, "input": value.arg}
    if isinstance(value, BaseException):  # whose text is not for every client to see
        return type(value).__name__
    return dict(value) if isinstance(value, Mapping) else Raw(stepstream.to_json(value))


_encode = json.Encoder(enc_hook=_simpler).encode


def to_json(value: Any) -> bytes:
    """The JSON of a state, an update or an event. A message is a flat object with its `type`."""
    try:
        return _encode(value)
    except (TypeError, ValueError):  # such as a key that is a tuple, or half of a surrogate pair
        return stepstream.to_json(value)


def as_json(value: Any) -> Any:
    """The same, parsed."""
    return json.decode(to_json(value))
