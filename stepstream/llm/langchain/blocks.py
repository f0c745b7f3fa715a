"""Between LangChain's content blocks and the parts of our messages."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from langchain_core.messages import HumanMessage
from msgspec import structs

from stepstream.llm.content import ContentPart, cache_marker_in, read_part
from stepstream.llm.files import LANGCHAIN_BLOCK, File, data_url

Block = dict[str, Any]
Marker = Literal["cache_control", "prompt_cache_breakpoint", "cachePoint"]
"""The ways to mark a prompt for caching: Anthropic's, OpenAI's and Bedrock's."""

# What a part says by itself. A block's other keys, such as `citations`, are its extras.
_READ_KEYS = frozenset(
    {"base64", "cache_control", "detail", "extras", "file_id", "filename", "id", "index"}
    | {"mime_type", "prompt_cache_breakpoint", "text", "type", "url"}
)
_DEFAULT_MEDIA_TYPES = {
    "audio": "audio/*",
    "file": "",
    "image": "image/png",
    "text-plain": "text/plain",
    "video": "video/*",
}
_BYTES = "$bytes"


def read_blocks(content: Iterable[Any], *, is_result: bool) -> list[tuple[ContentPart, Block]]:
    """The parts of a message's content, each with its extras. Adjacent plain texts become one."""
    read: list[tuple[ContentPart, Block]] = []
    for given in content:
        if isinstance(given, dict) and "cachePoint" in given:  # it marks the block before it
            if read:
                cache = given["cachePoint"].get("ttl") or True
                read[-1] = (structs.replace(read[-1][0], cache=cache), read[-1][1])
            continue
        part, extras = _read_block(given, is_result)
        last = read[-1][0] if read and not (read[-1][1] or extras) else None
        if last and last.text is not None and part.text is not None and not last.cache:
            read[-1] = (structs.replace(part, text=last.text + part.text), {})
        else:
            read.append((part, extras))
    return read


def _read_block(given: Any, is_result: bool) -> tuple[ContentPart, Block]:
    if isinstance(given, str):
        return ContentPart(given), {}
    try:
        if given.get("type") == "image_url":  # whose URL LangChain reads only from a dict
            return read_part(given), {}
        standard: list[Any] = [given] if _is_text(given) else HumanMessage([given]).content_blocks
        [block] = standard
        fields = {**block.get("extras", {}), **block}
        part = part_of({**given, **fields})
    except (AttributeError, KeyError, TypeError, ValueError):  # it only looks like a known block
        part = None
    if part is not None:
        return part, {key: value for key, value in fields.items() if key not in _READ_KEYS}
    if is_result:  # a tool's own data, which any model can read as text
        return ContentPart(dump(given)), {}
    return ContentPart(file=File.from_bytes(dump(given).encode(), LANGCHAIN_BLOCK)), {}


def _is_text(block: Block) -> bool:
    return block.get("type") == "text" and "source_type" not in block


def part_of(block: Mapping[str, Any]) -> ContentPart | None:
    """One of LangChain's standard blocks as a part, if it is a text, an image or a file."""
    kind, cache = block["type"], cache_marker_in(block)
    if kind == "text":
        return ContentPart(block["text"], cache=cache)
    if kind not in _DEFAULT_MEDIA_TYPES:
        return None
    media_type = block.get("mime_type") or _DEFAULT_MEDIA_TYPES[kind]
    media_type = "audio/mpeg" if media_type == "audio/mp3" else media_type
    name, data = block.get("filename"), block.get("base64")
    url = data_url(media_type, data) if data else block.get("url") or ""
    if kind == "image" and url:
        return ContentPart(image=url, cache=cache, detail=block.get("detail"))
    if kind == "text-plain" and "text" in block:
        file = File.from_bytes(block["text"].encode(), media_type, name)
    else:
        file = File(url, media_type, name, None if url else block.get("file_id"))
    return ContentPart(file=file, cache=cache)


def write_blocks(
    parts: Iterable[ContentPart], extras: Mapping[str, Block], marker: Marker
) -> list[Block]:
    """The blocks for a message's parts. `extras` are by the place of their part."""
    blocks = []
    for place, part in enumerate(parts):
        blocks += marked({**extras.get(str(place), {}), **_block(part)}, part.cache, marker)
    return blocks


def marked(block: Block, cache: bool | str, marker: Marker) -> list[Block]:
    """`block` with a cache marker, if `cache` asks for one. Bedrock's is a block of its own."""
    if not cache:
        return [block]
    lifetime = {"ttl": cache} if isinstance(cache, str) else {}
    if marker == "cachePoint":
        return [block, {marker: {"type": "default", **lifetime}}]
    kind = {"type": "ephemeral"} if marker == "cache_control" else {"mode": "explicit"}
    return [{**block, marker: kind | lifetime}]


def _block(part: ContentPart) -> Block:
    if part.file is not None:
        return _file_block(part.file)
    if part.image is None:
        return {"type": "text", "text": part.text}
    if part.cache and not part.detail:  # Anthropic's model keeps a marker only on this form
        return {"type": "image", **_source(File(part.image))}
    detail = {"detail": part.detail} if part.detail else {}
    return {"type": "image_url", "image_url": {"url": part.image, **detail}}


def _file_block(file: File) -> Block:
    name = {"filename": file.name} if file.name else {}
    if file.media_type == LANGCHAIN_BLOCK and file.is_inline:
        block: Block = load(file.data or b"")
        return block
    if file.media_type == "text/plain" and file.is_inline:
        text = (file.data or b"").decode(errors="replace")
        return {"type": "text-plain", "text": text, "mime_type": "text/plain", **name}
    family = file.media_type.partition("/")[0]
    kind = family if family in ("image", "audio", "video") else "file"
    return {"type": kind, **_source(file), **name}


def _source(file: File) -> Block:
    if file.is_inline:
        source = {"base64": file.base64}
    else:
        source = {"url": file.url} if file.url else {"file_id": file.id}
    # OpenAI's model takes the format's name from the media type.
    media_type = "audio/mp3" if file.media_type == "audio/mpeg" else file.media_type
    is_known = media_type and not media_type.endswith("*")
    return source | ({"mime_type": media_type} if is_known or file.is_inline else {})


def dump(value: Any) -> str:
    """Blocks as JSON. Some providers' signatures are bytes, which `load` gives back as such."""
    return json.dumps(value, ensure_ascii=False, default=_as_json)


def load(text: str | bytes) -> Any:
    """What `dump` was given."""
    return json.loads(text, object_hook=_from_json)


def _as_json(value: Any) -> Any:
    return {_BYTES: b64encode(value).decode()} if isinstance(value, bytes) else str(value)


def _from_json(fields: dict[str, Any]) -> Any:
    return b64decode(fields[_BYTES]) if fields.keys() == {_BYTES} else fields
