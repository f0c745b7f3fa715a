"""The HTTP client that litellm is given for Anthropic, to mend two things that its own gets wrong.

Its own follows a redirect to another host, and takes Anthropic's key header along. And litellm has
no way to say that a tool's result is an error, so that is added to the body as it is sent.

Importing this module imports litellm.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any

from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

from stepstream.llm.messages import Message
from stepstream.llm.providers.provider_data import unsigned

# All calls share the client, for its connections, so each call's task says what it is sending.
_messages: ContextVar[Sequence[Message]] = ContextVar("stepstream_anthropic_messages", default=())


def client_for(messages: Sequence[Message]) -> AsyncHTTPHandler:
    """The client with which the current task is to send `messages`."""
    _messages.set(messages)
    return _shared_client()


@cache
def _shared_client() -> AsyncHTTPHandler:
    return _Client(follow_redirects=False)


class _Client(AsyncHTTPHandler):
    async def post(self, *args: Any, **kwargs: Any) -> Any:
        results = [message for message in _messages.get() if message.role == "tool"]
        if any(result.is_error for result in results) and isinstance(kwargs.get("data"), str):
            kwargs["data"] = _with_errors_flagged(kwargs["data"], results)
        return await super().post(*args, **kwargs)


def _with_errors_flagged(data: str, results: Sequence[Message]) -> str:
    flags: defaultdict[str, deque[bool]] = defaultdict(deque)  # an id may be used in several turns
    for result in results:
        flags[_comparable(result.tool_call_id or "")].append(result.is_error)
    body = json.loads(data)
    for message in body["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            waiting = block["type"] == "tool_result" and flags[_comparable(block["tool_use_id"])]
            if waiting and waiting.popleft():
                block["is_error"] = True
    return json.dumps(body)


def _comparable(call_id: str) -> str:
    """Anthropic allows only these characters in an id, so litellm may have replaced the others."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", unsigned(call_id))
