"""A message's content as AG-UI's parts, in both directions."""

from typing import Any

from stepstream.llm import ContentPart, Message
from stepstream.server.ui.content import (
    WireContent,
    attachment,
    cache_marker,
    cache_metadata,
    file_of,
    read_content,
)


def parts_from(content: Any, strict: bool) -> list[ContentPart]:
    """The parts in the `content` of a client's message."""
    if content is None or isinstance(content, str):
        return [ContentPart(content)] if content else []
    return read_content(content if isinstance(content, list) else [content], _read, strict)


def _read(part: WireContent) -> ContentPart:
    metadata = part.get("metadata")
    cache = cache_marker(metadata)
    match part:
        case {"type": "text", "text": str(text)}:
            return ContentPart(text, cache=cache)
        case {"type": "image" | "document" | "audio" as kind, "source": dict(source)}:
            media_type = source.get("mimeType") or ("image/*" if kind == "image" else "")
            name = metadata.get("filename") if isinstance(metadata, dict) else None
            return attachment(_url(source), media_type, name, cache)
        case {"type": "binary"}:  # the form from before AG-UI 1.0
            url = _data_url(part["data"], part) if part.get("data") else part.get("url")
            return attachment(url, part.get("mimeType"), part.get("filename"), cache)
    raise ValueError(str(part.get("type")))


def _data_url(base64: Any, about: WireContent) -> str | None:
    return f"data:{about.get('mimeType')};base64,{base64}" if isinstance(base64, str) else None


def _url(source: WireContent) -> Any:
    if source.get("type") == "data":
        return _data_url(source.get("value"), source)
    return source.get("value") if source.get("type") == "url" else None


def content_of(message: Message) -> str | list[WireContent]:
    """The `content` of a user's message, as a client holds it."""
    if message.is_text_only:
        return message.content
    return [written for written in map(_write, message.parts) if written is not None]


def _write(part: ContentPart) -> WireContent | None:
    metadata, file = cache_metadata(part.cache), file_of(part)
    written: WireContent
    if part.text is not None:
        written = {"type": "text", "text": part.text}
    elif file is None:
        return None
    else:
        kind = "image" if part.image else "audio" if file.is_audio else "document"
        form, value = ("data", file.base64) if file.is_inline else ("url", file.url)
        source = {"type": form, "value": value, "mimeType": file.media_type}
        written = {"type": kind, "source": source}
        metadata |= {"filename": file.name} if file.name else {}
    return written | {"metadata": metadata} if metadata else written
