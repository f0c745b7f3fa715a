"""Reads LangGraph's values without their classes, for people to look at. Nothing is imported."""

from itertools import chain
from typing import Any

from msgspec import DecodeError, msgpack

from stepstream.checkpoint.langgraph_log.values import Leaf, Value


def plain(value: Value) -> Any:
    """`value`, with each object as its fields or its constructor's arguments."""
    if isinstance(value, Leaf):
        return _plain_leaf(value)
    parts = list(map(plain, value.children))
    match value.kind:
        case "dict":
            return dict(zip(parts[::2], parts[1::2], strict=True))
        case "send":
            return {"node": parts[0], "arg": parts[1]}
        case "overwrite":
            return {"value": parts[0]}
        case "blocks":
            return "".join(parts) if isinstance(parts[0], str) else list(chain(*parts))
    return parts


def _plain_leaf(leaf: Leaf) -> Any:
    if leaf.type == "null":
        return None
    if leaf.type in ("bytes", "bytearray"):
        return leaf.data
    try:
        return _decode(leaf.data) if leaf.type == "msgpack" else f"<{leaf.type}>"
    except DecodeError:
        return f"<{leaf.type}>"


def _decode(data: bytes | memoryview) -> Any:
    return msgpack.decode(data, ext_hook=_plain_object)


def _plain_object(code: int, data: memoryview) -> Any:
    """LangGraph writes an object as its module, its class, and what to make it from."""
    match _decode(data):
        case [str(), str(name), made_from, *_]:
            return "**********" if name.startswith("Secret") else made_from
        case other:
            return other
