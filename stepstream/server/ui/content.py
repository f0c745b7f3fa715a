"""What both protocols have in a message's content: images, files and prompt-cache markers."""

from collections.abc import Callable, Iterable
from typing import Any

from starlette.exceptions import HTTPException

from stepstream.llm import ContentPart, File

WireContent = dict[str, Any]


def read_content(
    given: Iterable[WireContent], read: Callable[[WireContent], ContentPart | None], strict: bool
) -> list[ContentPart]:
    """The parts that `read` makes of `given`. It raises ValueError for one that it cannot take.

    That is a 422 only if `strict`, as for the latest message. A client keeps a message that was
    refused, and sends it again with each later one.
    """
    parts = []
    for each in given:
        try:
            part = read(each)
        except ValueError as error:
            if strict:
                text = "A message holds text, and images, PDFs and audio as http(s) or data URLs."
                raise HTTPException(422, f"{text} The last one has {str(error)!r}.") from None
        else:
            parts += [part] if part is not None else []
    return parts


def attachment(url: Any, media_type: Any, name: Any, cache: bool | str) -> ContentPart:
    """An image, a PDF or a recording, from a client's JSON. Raises ValueError for all else."""
    if not (isinstance(url, str) and url.startswith(("http://", "https://", "data:"))):
        raise ValueError("a file without such a URL")
    # A data URL has the last word on its type, since that is what a provider reads.
    stated = media_type if isinstance(media_type, str) and not url.startswith("data:") else ""
    file = File(url, stated, name if isinstance(name, str) else None)
    if file.media_type.partition("/")[0] == "image":
        return ContentPart(image=url, cache=cache)
    if file.media_type != "application/pdf" and not file.is_audio:
        raise ValueError(file.media_type or "a file of no known type")
    return ContentPart(file=file, cache=cache)


def file_of(part: ContentPart) -> File | None:
    """A part's image or file as a client can be shown it. A provider's own file id is not shown."""
    if part.image is None:
        return part.file if part.file and part.file.url else None
    try:
        image = File(part.image)
    except ValueError:
        return None
    return image if image.media_type.startswith("image/") else File(part.image, "image/*")


def cache_marker(metadata: Any) -> bool | str:
    """The value of `cache` for metadata such as `{"cacheControl": {"ttl": "1h"}}`."""
    match metadata:
        case {"cacheControl": {"ttl": str(lifetime)}}:
            return lifetime
        case {"cacheControl": marker}:
            return bool(marker)
    return False


def cache_metadata(cache: bool | str) -> dict[str, Any]:
    """The metadata from which `cache_marker` gives `cache`."""
    lifetime = {"ttl": cache} if isinstance(cache, str) else {}
    return {"cacheControl": {"type": "ephemeral", **lifetime}} if cache else {}
