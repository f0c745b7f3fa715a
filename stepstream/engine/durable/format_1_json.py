"""The JSON whose hash a log of format 1 has for the input of a called graph.

It knew fewer classes than today's JSON does, and no aliases or serializers. A thread that waits
inside such a call finds it again only if this stays as it is.
"""

from collections import deque
from pathlib import PurePath
from typing import Any

from stepstream.channels.types.to_json import JsonWriter


def _simplify(value: Any) -> Any:
    if hasattr(value, "__pydantic_fields_set__"):
        fields = type(value).model_fields
        return {
            name: item for name, item in value if name not in fields or not fields[name].exclude
        }
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, deque):
        return list(value)
    for kind in (str, int, float):
        if isinstance(value, kind) and type(value) is not bool:
            return kind.__add__(value, kind())  # type: ignore[operator]
    return NotImplemented


format_1_json = JsonWriter(_simplify, lambda value: type(value).__name__).write
