"""Between LangChain's messages and ours."""

import json
from collections.abc import Hashable, Iterator
from typing import Any, Literal, NamedTuple

from langchain_core import messages as lc
from langchain_core.messages.tool import invalid_tool_call, tool_call

from stepstream.llm.messages import Message, Role, ToolCall, Usage, new_id

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant"}
_OWN_FORM = "langchain"
"""The key in `provider_data` of what only the LangChain model that wrote it can read."""


class Delta(NamedTuple):
    """A piece of a reply. Only the first piece of a tool call is sure to have `id` and `name`."""

    kind: Literal["text", "reasoning", "tool_call"]
    text: str
    slot: Hashable = None
    id: str | None = None
    name: str | None = None


def plain_text_of(message: lc.BaseMessage) -> str | None:
    """The text of a chunk that is sure to say nothing else. It is far cheaper than `deltas_of`."""
    if type(message) is lc.AIMessageChunk and type(message.content) is str:
        return None if message.tool_call_chunks or message.additional_kwargs else message.content
    return None


def deltas_of(message: lc.BaseMessage) -> Iterator[Delta]:
    """What a message or a chunk of one says, in whichever provider's form it is."""
    if isinstance(message.content, str):  # `content_blocks` costs more than the rest of a token
        reasoning, text = message.additional_kwargs.get("reasoning_content"), message.content
    else:
        blocks: list[Any] = message.content_blocks
        reasoning = "".join(b.get("reasoning") or "" for b in blocks if b["type"] == "reasoning")
        text = "".join(b.get("text") or "" for b in blocks if b["type"] == "text")
    if reasoning and isinstance(reasoning, str):
        yield Delta("reasoning", reasoning)
    if text:
        yield Delta("text", text)
    if isinstance(message, lc.AIMessageChunk):
        for piece in message.tool_call_chunks:
            yield Delta(
                "tool_call", piece["args"] or "", piece["index"], piece["id"], piece["name"]
            )
    else:
        for slot, call in enumerate(_calls_of(message)):
            yield Delta("tool_call", call.arguments, slot, call.id, call.name)


def _calls_of(message: lc.BaseMessage) -> list[ToolCall]:
    if not isinstance(message, lc.AIMessage):
        return []
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return [ToolCall(c["id"] or new_id(), c["name"] or "", _as_json(c["args"])) for c in calls]


def _as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def usage_of(message: lc.BaseMessage) -> Usage | None:
    usage = message.usage_metadata if isinstance(message, lc.AIMessage) else None
    return Usage(usage["input_tokens"], usage["output_tokens"]) if usage else None


def finish_reason_of(message: lc.BaseMessage) -> str | None:
    metadata = message.response_metadata
    reason = metadata.get("finish_reason") or metadata.get("stop_reason")
    return reason if isinstance(reason, str) else None


def provider_data_of(message: lc.BaseMessage) -> str | None:
    """What a provider needs back besides the text and the calls, such as signed reasoning."""
    extras = {k: v for k, v in message.additional_kwargs.items() if v and k not in _KEPT_ELSEWHERE}
    if not isinstance(message, lc.AIMessage) or (isinstance(message.content, str) and not extras):
        return None
    source = message.response_metadata.keys() & {"model_provider", "output_version"}
    own = {
        "additional_kwargs": extras,
        "response_metadata": {key: message.response_metadata[key] for key in sorted(source)},
    }
    blocks = {} if isinstance(message.content, str) else {"content": message.content}
    return _as_json({_OWN_FORM: own | blocks})


_KEPT_ELSEWHERE = frozenset({"tool_calls", "parsed"})


def _role_of(message: lc.BaseMessage) -> Role:
    if isinstance(message, lc.AIMessage):
        return "assistant"
    if isinstance(message, lc.ToolMessage):
        return "tool"
    if isinstance(message, lc.SystemMessage):
        return "system"
    if isinstance(message, lc.RemoveMessage):
        raise TypeError(
            "a RemoveMessage works in a LangChainMessages field. In Messages, use Remove(id)."
        )
    return _ROLES.get(getattr(message, "role", ""), "user")


def _images_of(message: lc.BaseMessage) -> Iterator[str]:
    blocks: list[Any] = [] if isinstance(message.content, str) else message.content_blocks
    for block in blocks:
        if block["type"] == "image" and block.get("url"):
            yield block["url"]
        elif block["type"] == "image" and block.get("base64"):
            yield f"data:{block.get('mime_type', 'image/png')};base64,{block['base64']}"


def from_langchain(message: lc.BaseMessage) -> Message:
    """Convert a LangChain message to one of ours. Audio, video and files are left out.

    Args:
        message: Any LangChain message, or a chunk of one.

    Returns:
        A `Message` with the same id, or with a new one if it had none.

    Raises:
        TypeError: It is a `RemoveMessage`, which is an instruction and not a message.
    """
    said = {delta.kind: delta.text for delta in deltas_of(message)}
    return Message(
        _role_of(message),
        said.get("text", ""),
        message.id or new_id(),
        images=tuple(_images_of(message)),
        reasoning=said.get("reasoning", ""),
        tool_calls=tuple(_calls_of(message)),
        tool_call_id=getattr(message, "tool_call_id", None),
        name=message.name,
        is_error=getattr(message, "status", None) == "error",
        finish_reason=finish_reason_of(message),
        usage=usage_of(message),
        provider_data=provider_data_of(message),
    )


def to_langchain(message: Message) -> lc.BaseMessage:
    """Convert one of our messages to LangChain's class for its role.

    Args:
        message: The message.

    Returns:
        A LangChain message with the same id. A tool call whose arguments are not a JSON object is
        among its `invalid_tool_calls`.
    """
    fields: dict[str, Any] = {"content": message.content, "id": message.id, "name": message.name}
    if message.images:
        texts = [{"type": "text", "text": message.content}] if message.content else []
        images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
        fields["content"] = [*texts, *images]
    if message.role == "assistant":
        return lc.AIMessage(**fields | _reply_fields(message))
    if message.role == "tool":
        status = "error" if message.is_error else "success"
        return lc.ToolMessage(**fields, tool_call_id=message.tool_call_id or "", status=status)
    return lc.SystemMessage(**fields) if message.role == "system" else lc.HumanMessage(**fields)


def _reply_fields(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"tool_calls": [], "invalid_tool_calls": []}
    for call in message.tool_calls:
        try:
            arguments = json.loads(call.arguments)
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            fields["tool_calls"].append(tool_call(name=call.name, args=arguments, id=call.id))
        else:
            invalid = invalid_tool_call(name=call.name, args=call.arguments, id=call.id)
            fields["invalid_tool_calls"].append(invalid)
    if usage := message.usage:
        fields["usage_metadata"] = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
        }
    data = json.loads(message.provider_data or "{}")
    return fields | data.get(_OWN_FORM, {}) if isinstance(data, dict) else fields
