"""The HTTP client that litellm is given for Anthropic and Gemini, to mend what it gets wrong.

Its own follows a redirect to another host, and takes the key's header along. And its messages
cannot say that a tool's result is an error, or hold a reply in which the provider ran a tool. Those
are added to the body as it is sent.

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
from stepstream.llm.providers.call import Call
from stepstream.llm.providers.hosted_parts import Replay
from stepstream.llm.providers.provider_data import unsigned

# All calls share the client, for its connections, so each call's task says what it is sending.
_sending: ContextVar[tuple[Call, Replay]] = ContextVar("stepstream_litellm_call")


def client_for(call: Call, replay: Replay) -> AsyncHTTPHandler:
    """The client with which the current task is to make `call`."""
    _sending.set((call, replay))
    return _shared_client(call.options.get("ssl_verify"))


@cache
def _shared_client(ssl_verify: Any) -> AsyncHTTPHandler:
    return _Client(follow_redirects=False, ssl_verify=ssl_verify)


class _Client(AsyncHTTPHandler):
    async def post(self, *args: Any, **kwargs: Any) -> Any:
        call, replay = _sending.get()
        results = [message for message in call.messages if message.role == "tool"]
        has_errors = call.quirks.own_format == "anthropic" and any(r.is_error for r in results)
        if (has_errors or replay.is_needed) and isinstance(kwargs.get("data"), str):
            body = json.loads(kwargs["data"])
            replay.restore(body)
            if has_errors:
                _flag_errors(body, results)
            kwargs["data"] = json.dumps(body)
        return await super().post(*args, **kwargs)


def _flag_errors(body: dict[str, Any], results: Sequence[Message]) -> None:
    flags: defaultdict[str, deque[bool]] = defaultdict(deque)  # an id may be used in several turns
    for result in results:
        flags[_comparable(result.tool_call_id or "")].append(result.is_error)
    for message in body["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            waiting = block["type"] == "tool_result" and flags[_comparable(block["tool_use_id"])]
            if waiting and waiting.popleft():
                block["is_error"] = True


def _comparable(call_id: str) -> str:
    """Anthropic allows only these characters in an id, so litellm may have replaced the others."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", unsigned(call_id))
