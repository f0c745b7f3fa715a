"""A message's content as the AI SDK's text and file parts, in both directions."""

from stepstream.llm import ContentPart
from stepstream.server.ui.content import (
    WireContent,
    attachment,
    cache_marker,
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
