"""`Call`: one request to a provider, with every choice about it made."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from stepstream.llm.messages import Message
from stepstream.llm.providers.endpoint import Endpoint
from stepstream.llm.providers.quirks import Quirks
from stepstream.llm.tools.tool import Tool

Api = Literal["chat_completions", "responses", "ollama", "litellm"]


class Call(Struct, frozen=True):
    """What a route needs in order to build a request and to read its reply.

    Attributes:
        endpoint: The model, its address and its key.
        api: The API to speak.
        quirks: What the model needs by this route.
        messages: The conversation, with any instruction that stands in for a `response_format`.
        tools: The tools that the model may call.
        options: The options under their names in Chat Completions, `response_format` included.
        wants_json: Whether the reply's text will be parsed as JSON.
        idle_timeout: The seconds for which the provider may send nothing.
    """

    endpoint: Endpoint
    api: Api
    quirks: Quirks
    messages: Sequence[Message]
    tools: Sequence[Tool]
    options: dict[str, Any]
    wants_json: bool
    idle_timeout: float | None
