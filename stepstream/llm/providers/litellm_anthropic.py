"""The HTTP client that litellm is given for Anthropic, to mend two things that its own gets wrong.

Its own follows a redirect to another host, and takes Anthropic's key header along. And litellm has
no way to say that a tool's result is an error, so that is added to the body as it is sent.

Importing this module imports litellm.
"""

import json
import re
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache
from typing import Any

from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

from stepstream.llm.messages import Message
from stepstream.llm.providers.provider_data import unsigned

# All calls share the client, for its connections, so each call's task says what is its own.
_failed_ids: ContextVar[frozenset[str]] = ContextVar("stepstream_failed_results")


def client_for(messages: Iterable[Message]) -> AsyncHTTPHandler:
    """The client with which the current task is to send `messages`."""
    ids = (unsigned(message.tool_call_id or "") for message in messages if message.is_error)
    # Anthropic allows only these characters in an id, and litellm replaces the others.
    _failed_ids.set(frozenset(re.sub(r"[^a-zA-Z0-9_-]", "_", id) for id in ids))
    return _shared_client()


@cache
def _shared_client() -> AsyncHTTPHandler:
    return _Client(follow_redirects=False)


class _Client(AsyncHTTPHandler):
    async def post(self, *args: Any, **kwargs: Any) -> Any:
        failed = _failed_ids.get(frozenset())
        if failed and isinstance(kwargs.get("data"), str | bytes):
            kwargs["data"] = _with_errors_flagged(kwargs["data"], failed)
        return await super().post(*args, **kwargs)


def _with_errors_flagged(data: str | bytes, failed: frozenset[str]) -> str:
    body = json.loads(data)
    for message in body["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_result" and block["tool_use_id"] in failed:
                block["is_error"] = True
    return json.dumps(body)
