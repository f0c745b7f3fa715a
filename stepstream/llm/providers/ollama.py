"""Ollama's own chat API, for the calls that its OpenAI-compatible one cannot serve.

The compatible API has no way to set the context's size, and it drops the oldest messages of a
prompt that does not fit without saying so. Here such a prompt is an error. Requests and events are
translated from and to those of Chat Completions, so all else is the same by either API.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from stepstream.llm.chat import Request
from stepstream.llm.files import File
from stepstream.llm.providers.call import Call
from stepstream.llm.providers.chat_events import (
    CallDelta,
    ChatAssembler,
    ChatChoice,
    ChatEvent,
    ChoiceDelta,
)
from stepstream.llm.providers.chat_request import chat_body
from stepstream.llm.providers.failures import unsendable
from stepstream.llm.providers.usage import TokenCounts

Json = dict[str, Any]

_REQUEST_OPTIONS = frozenset({"keep_alive", "shift", "think", "truncate"})
_MODEL_OPTIONS = frozenset(
    {
        *("main_gpu", "min_p", "num_batch", "num_ctx", "num_gpu", "num_keep", "num_predict"),
        *("num_thread", "repeat_last_n", "repeat_penalty", "top_k", "typical_p", "use_mmap"),
    }
)
OWN_OPTIONS = _REQUEST_OPTIONS | _MODEL_OPTIONS
_SAMPLING_OPTIONS = frozenset(
    {"frequency_penalty", "presence_penalty", "seed", "stop", "temperature", "top_p"}
)
_EFFORTS = {"none": False, "minimal": "low", "xhigh": "max"}
# A token is at least a byte. Half of a context of 2,048 is left for the model's own template.
_BYTES_THAT_SURELY_FIT = 1024
_TOKENS_AROUND_A_MESSAGE = 8


def is_needed(request: Request, options: Mapping[str, Any]) -> bool:
    """Whether the call has one of Ollama's own options, or is long enough that it might be cut."""
    if OWN_OPTIONS & options.keys() or "options" in options.get("extra_body", {}):
        return True
    texts = [f"{tool.description}{tool.parameters}" for tool in request.tools]
    for message in request.messages:
        texts += [message.content, message.reasoning, *(c.arguments for c in message.tool_calls)]
    size = sum(len(text.encode(errors="replace")) for text in texts)
    size += _TOKENS_AROUND_A_MESSAGE * len(request.messages)
    return size > _BYTES_THAT_SURELY_FIT or any(message.images for message in request.messages)


def ollama_body(call: Call) -> Json:
    """All of the body but the model's name."""
    chat = chat_body(call)
    names = {c.id: c.name for message in call.messages for c in message.tool_calls}
    messages = [_message(message, names) for message in chat["messages"]]
    body = {"messages": messages, "stream": True, "truncate": False, "options": _options(chat)}
    if "reasoning_effort" in chat:
        body["think"] = _EFFORTS.get(chat["reasoning_effort"], chat["reasoning_effort"])
    match chat.get("response_format"):
        case {"json_schema": {"schema": schema}}:
            body["format"] = schema
        case {"type": "json_object"}:
            body["format"] = "json"
    as_they_are = _REQUEST_OPTIONS | {"tools", "extra_body", "extra_headers"}
    return body | {name: value for name, value in chat.items() if name in as_they_are}


def _options(chat: Json) -> Json:
    # These are the compatible API's defaults. Without them, sampling would change as a chat grew.
    options: Json = {} if OWN_OPTIONS & chat.keys() else {"temperature": 1.0, "top_p": 1.0}
    if "max_tokens" in chat:
        options["num_predict"] = chat["max_tokens"]
    options |= {name: chat[name] for name in chat.keys() & (_SAMPLING_OPTIONS | _MODEL_OPTIONS)}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    return options


def _message(given: Json, tool_names: Mapping[str, str]) -> Json:
    message = {"role": given["role"], "content": given["content"] or ""}
    if isinstance(given["content"], list):
        parts = given["content"]
        message["content"] = "\n".join(part["text"] for part in parts if "text" in part)
        message["images"] = [_image(p["image_url"]["url"]) for p in parts if "image_url" in p]
    if "reasoning" in given or "reasoning_content" in given:
        message["thinking"] = given.get("reasoning") or given.get("reasoning_content")
    if "tool_calls" in given:
        message["tool_calls"] = [_tool_call(call) for call in given["tool_calls"]]
    if "tool_call_id" in given:
        message["tool_call_id"] = given["tool_call_id"]
        message["tool_name"] = tool_names.get(given["tool_call_id"], "")
    return message


def _image(url: str) -> str | None:
    if not url.startswith("data:"):
        raise unsendable("an image by its URL", "Give it as a data URL")
    return File(url).base64


def _tool_call(call: Json) -> Json:
    function = call["function"]
    arguments = json.loads(function["arguments"])
    return {"id": call["id"], "function": {"name": function["name"], "arguments": arguments}}


class _Delta(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[CallDelta] | None = None


class _Event(Struct, gc=False):
    model: str | None = None
    message: _Delta = msgspec.field(default_factory=_Delta)
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: Any = None


class OllamaAssembler(ChatAssembler):
    """Feeds the events of one reply in Ollama's own API to `reply`."""

    decode: Callable[[bytes], Any] = staticmethod(msgspec.json.Decoder(_Event).decode)
    _call_count = 0

    async def add(self, event: Any) -> None:
        given: _Delta = event.message
        for call in given.tool_calls or ():  # each comes whole, and may have no id
            call.index, self._call_count = self._call_count, self._call_count + 1
        delta = ChoiceDelta(given.content, reasoning=given.thinking, tool_calls=given.tool_calls)
        finish, usage = None, None
        if event.done:
            usage = TokenCounts(event.prompt_eval_count, event.eval_count)
            has_calls = event.done_reason == "stop" and self._call_count
            finish = "tool_calls" if has_calls else event.done_reason
        await super().add(ChatEvent([ChatChoice(delta, finish)], usage, event.error, event.model))
