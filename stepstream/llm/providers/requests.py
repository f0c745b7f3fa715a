"""A `Request` in the form of OpenAI's chat completions, which litellm takes too."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from stepstream.llm.chat import Request
from stepstream.llm.messages import Message, ToolCall


def request_body(request: Request, model_name: str) -> dict[str, Any]:
    """All of the body but the model and its options."""
    body: dict[str, Any] = {
        "messages": list(_conversation(request.messages, model_name)),
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        body["tools"] = [
            function_schema(t.name, t.description, t.parameters) for t in request.tools
        ]
    if (output := request.output) is not None:
        schema = {"name": output.name, "schema": output.schema, "strict": output.is_strict}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def _conversation(messages: Sequence[Message], model_name: str) -> Iterator[dict[str, Any]]:
    for role, run in groupby(messages, lambda message: message.role):
        if role != "tool":
            yield from (_message(message, model_name) for message in run)
            continue
        images: list[str] = []
        for result in run:
            images += result.images
            yield {"role": "tool", "tool_call_id": result.tool_call_id, "content": result.content}
        if images:  # a result can hold only text, and nothing may come between results
            yield {"role": "user", "content": _parts("The images that the tools gave:", images)}


def _message(message: Message, model_name: str) -> dict[str, Any]:
    content = _parts(message.content, message.images) if message.images else message.content
    fields: dict[str, Any] = {"role": message.role, "content": content}
    if message.name:
        fields["name"] = message.name
    if message.tool_calls:
        fields["content"] = content or None
        fields["tool_calls"] = [_tool_call(call) for call in message.tool_calls]
    return _kept_fields(message, model_name) | fields


def _parts(text: str, images: Sequence[str]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": url}} for url in images]


def function_schema(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """A tool in OpenAI's form."""
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def _tool_call(call: ToolCall) -> dict[str, Any]:
    # Most servers parse the arguments of past calls, and would refuse the conversation for good.
    arguments = call.arguments if _json_object(call.arguments) else "{}"
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _kept_fields(message: Message, model_name: str) -> dict[str, Any]:
    """What this model gave with the message, to have it back. Another model would refuse it."""
    fields = message.provider_data and _json_object(message.provider_data).get(model_name)
    return fields if isinstance(fields, dict) else {}


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
