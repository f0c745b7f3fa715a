"""Parts, and the values in them, as JSON."""

from typing import Any

from msgspec.structs import replace

from stepstream.channels.shown import ShownUpdate
from stepstream.channels.types.to_json import FOR_CLIENTS
from stepstream.modes.parts import UpdatesPart


def to_json(part: Any) -> bytes:
    """Write a part, or any other value, as JSON. It never fails.

    Args:
        part: The value. Whatever JSON cannot hold, and no type plugin converts, becomes the name
            of its type.

    Returns:
        One line of UTF-8, with no newline at its end.

    Example:
        ```python
        async for part in app.stream({"topic": "tides"}):
            print(to_json(part).decode())
        ```
    """
    if type(part) is ShownUpdate:
        part = part.in_json()
    elif type(part) is UpdatesPart and type(part.data) is dict:
        update = part.data.get(part.node or "")
        if type(update) is ShownUpdate:
            part = replace(part, data={part.node: update.in_json()})
    return FOR_CLIENTS.write(part)
