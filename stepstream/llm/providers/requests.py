"""The pieces of a request that are the same in each API."""

import json
from collections.abc import Iterable
from typing import Any

from stepstream.llm.content import ContentPart
from stepstream.llm.files import LANGCHAIN_BLOCK, File, data_url
from stepstream.llm.messages import Message, ToolCall
from stepstream.llm.providers.failures import ProviderFailure, unsendable
from stepstream.llm.providers.plain_schema import plain_schema
from stepstream.llm.providers.quirks import Quirks


def function_schema(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """A tool in the form of Chat Completions, with a schema that every provider takes."""
    function = {"name": name, "description": description, "parameters": plain_schema(parameters)}
    return {"type": "function", "function": function}


def arguments_of(call: ToolCall) -> str:
    """The arguments of a past call. Most servers parse them, and bad ones would fail every turn."""
    try:
        is_object = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        is_object = False
    return call.arguments if is_object else "{}"


def parts_of(message: Message, quirks: Quirks) -> list[ContentPart]:
    """The parts of a message. If it has no content, an empty text carries its cache marker."""
    if message.images and message.role not in quirks.image_roles:
        raise unsendable(f"an image in a message from the {message.role}")
    if message.files and message.role not in ("user", "tool"):
        raise unsendable(f"a file in a message from the {message.role}", "Put it in the user's")
    if any(file.media_type == LANGCHAIN_BLOCK for file in message.files):
        raise unsendable("a content block that only a LangChain model reads")
    return message.parts or [ContentPart("", cache=message.cache)]


def attachments_after(results: Iterable[Message]) -> Message | None:
    """A user's message with the images and files of a reply's results, if they have any.

    In Chat Completions a result holds only text, and nothing may come between results.
    """
    attached = [part for result in results for part in result.parts if part.kind != "text"]
    if not attached:
        return None
    kinds = "files" if any(part.file for part in attached) else "images"
    return Message.from_parts("user", [ContentPart(f"The {kinds} that the tools gave:"), *attached])


def cache_marker(cache: bool | str, quirks: Quirks) -> dict[str, Any]:
    """The fields with which a part asks for caching. There are none if `cache` is False."""
    if not cache:
        return {}
    if quirks.cache_marker is None:
        raise unsendable_marker()
    kind = {"type": "ephemeral"} if quirks.cache_marker == "cache_control" else {"mode": "explicit"}
    return {quirks.cache_marker: kind | ({"ttl": cache} if isinstance(cache, str) else {})}


def unsendable_marker(where: str = "") -> ProviderFailure:
    """The failure for a cache marker that the API has no place for."""
    advice = "To send the messages without their markers, give the Model cache_markers=False"
    return unsendable(f"a cache marker {where}".strip(), advice)


def inline_file(file: File) -> dict[str, Any]:
    """The fields that hold an inline document. OpenAI refuses one that has no name."""
    name = file.name or ("document.pdf" if file.media_type == "application/pdf" else "document")
    return {"filename": name, "file_data": data_url(file.media_type, file.base64 or "")}
