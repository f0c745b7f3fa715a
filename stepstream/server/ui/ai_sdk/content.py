"""A message's content as the AI SDK's text and file parts, in both directions."""

from collections.abc import Iterator

from stepstream.llm import ContentPart, Message
from stepstream.server.ui.content import (
    WireContent,
    attachment,
    cache_marker,
    cache_metadata,
    file_of,
    read_content,
)


def parts_from(given: list[WireContent], strict: bool) -> list[ContentPart]:
    """The text and the files among the parts of a client's message."""
    return read_content(given, _read, strict)


def _read(part: WireContent) -> ContentPart | None:
    metadata = part.get("providerMetadata")  # which has an entry for each provider
    markers = map(cache_marker, metadata.values()) if isinstance(metadata, dict) else ()
    cache = next(filter(None, markers), False)
    match part:
        case {"type": "text", "text": str(text)}:
            return ContentPart(text, cache=cache)
        case {"type": "text"}:
            raise ValueError("a text part without text")
        case {"type": "file"}:
            return attachment(part.get("url"), part.get("mediaType"), part.get("filename"), cache)
    return None


def parts_of(message: Message) -> list[WireContent]:
    """The parts of a user's message, as a client holds them. It needs at least one."""
    return list(_written(message)) or [{"type": "text", "text": ""}]


def _written(message: Message) -> Iterator[WireContent]:
    for part in message.parts:
        marker = (
            {"providerMetadata": {"anthropic": cache_metadata(part.cache)}} if part.cache else {}
        )
        file = file_of(part)
        if part.text is not None:
            yield {"type": "text", "text": part.text, **marker}
        elif file is not None:
            name = {"filename": file.name} if file.name else {}
            yield {"type": "file", "mediaType": file.media_type, "url": file.url, **name, **marker}
