"""The pieces that the AI SDK's stream and its stored messages have in common."""

from collections.abc import Sequence
from typing import Any

from msgspec import DecodeError, json, structs

from stepstream.control import Interrupt
from stepstream.llm import Message
from stepstream.server.ui.replies import finish_reason_of, token_counts, total_usage

_FINISH_REASONS = {
    "stop": "stop",
    "length": "length",
    "content_filter": "content-filter",
    "tool_calls": "tool-calls",
    "error": "error",
}


def reply_id(prompt: str) -> str:
    """The id of a turn's one message. A replay finds by it the message that it replaces."""
    return f"{prompt}-reply"


def message_id_of(part: dict[str, Any]) -> str | None:
    """The id in the thread of the message that a part of the client's was made from."""
    match part.get("providerMetadata") or part.get("callProviderMetadata"):
        case {"stepstream": {"messageId": str(id)}}:
            return id
    return None


def finish_reason(replies: Sequence[Message]) -> str:
    """Why the last of a turn's replies ended, in one of the words that the SDK knows."""
    return _FINISH_REASONS.get(finish_reason_of(replies[-1]), "other") if replies else "stop"


def turn_metadata(replies: Sequence[Message]) -> dict[str, Any]:
    """The `metadata` of the message for a turn that has these replies."""
    is_incomplete = bool(replies) and replies[-1].is_incomplete
    usage = total_usage(replies)
    metadata = {"finishReason": "incomplete" if is_incomplete else finish_reason(replies)}
    return metadata if usage is None else metadata | {"usage": token_counts(usage)}


def question_part(interrupt: Interrupt) -> dict[str, Any]:
    """The part for an open interrupt that is about no call."""
    data = structs.asdict(interrupt) | {"open": True}
    return {"type": "data-interrupt", "id": interrupt.id, "data": data}


def parsed(text: str) -> Any:
    """Arguments and results are stored as text. An object or an array is given as such."""
    try:
        return json.decode(text) if text.lstrip().startswith(("{", "[")) else text
    except (DecodeError, RecursionError):
        return text
