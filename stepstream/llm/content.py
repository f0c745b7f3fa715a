"""A message's content as a list of parts, which is how providers take it.

A `Message` keeps its text, images and files in a field each, since that is what programs read. If
they were given in another order, or with a cache marker between them, its `layout` records that.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct, structs

from stepstream.llm.files import File, data_url
from stepstream.llm.pydantic_fields import PydanticField

Kind = Literal["text", "image", "file"]

_AUDIO_TYPES = {"mp3": "audio/mpeg"}


class ContentPart(Struct, frozen=True, repr_omit_defaults=True):
    """A text, an image or a file within a message. It has exactly one of the three.

    Attributes:
        text: The text.
        image: The image, as an http(s) or data URL.
        file: The file.
        cache: Whether the provider should cache the prompt up to and including this part. A
            string, such as "1h", also says for how long.
        detail: How closely to look at an image, such as "low", where the provider has the choice.
    """

    text: str | None = None
    image: str | None = None
    file: File | None = None
    cache: bool | str = False
    detail: str | None = None

    def __post_init__(self) -> None:
        if (self.text, self.image, self.file).count(None) != 2:
            raise ValueError("a ContentPart has exactly one of text, image and file")
        if not isinstance(self.cache, bool | str) or not isinstance(self.detail, str | None):
            raise ValueError("a part's cache lifetime and detail must be text")

    @property
    def kind(self) -> Kind:
        """Which of the three the part has: "text", "image" or "file"."""
        return "text" if self.text is not None else "image" if self.file is None else "file"


class Slot(PydanticField, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """The place of one part in a message's `layout`. `length` is that of a text."""

    kind: Kind
    length: int = 0
    cache: bool | str = False
    detail: str | None = None


def fields_for(given: Iterable[ContentPart]) -> dict[str, Any]:
    """The fields of a `Message` that has these parts. Texts are joined by line breaks."""
    parts = list(given)
    slots = [Slot(part.kind, len(part.text or ""), part.cache, part.detail) for part in parts]
    if slots:  # the marker at the end is the message's own, so it survives an edit of the text
        slots[-1] = structs.replace(slots[-1], cache=False)
    kinds = [slot.kind for slot in slots]
    is_in_usual_order = kinds == sorted(kinds, key=("text", "image", "file").index)
    is_plain = is_in_usual_order and not any(slot.cache or slot.detail for slot in slots)
    return {
        "content": "\n".join(part.text for part in parts if part.text is not None),
        "images": tuple(part.image for part in parts if part.image is not None),
        "files": tuple(part.file for part in parts if part.file is not None),
        "cache": parts[-1].cache if parts else False,
        "layout": () if is_plain else tuple(slots),
    }


def laid_out(
    text: str, images: Sequence[str], files: Sequence[File], layout: Sequence[Slot]
) -> list[ContentPart]:
    """The parts of a message. A layout that no longer fits, after an edit, is ignored."""
    texts, start = [], 0
    for slot in layout:
        if slot.kind == "text":
            texts.append(text[start : start + slot.length])
            start += slot.length + 1
    kinds = [slot.kind for slot in layout]
    counts = (kinds.count("image"), kinds.count("file"))
    if "\n".join(texts) != text or counts != (len(images), len(files)):
        texts = [text] if text else []
        layout = [Slot("text")] * len(texts)
        layout += [Slot("image")] * len(images) + [Slot("file")] * len(files)
    values: dict[str, Any] = {"text": iter(texts), "image": iter(images), "file": iter(files)}
    return [
        ContentPart(**{slot.kind: next(values[slot.kind])}, cache=slot.cache, detail=slot.detail)
        for slot in layout
    ]


def read_part(given: Mapping[str, Any]) -> ContentPart:
    """A part in the form of OpenAI's chat completions. Raises KeyError, TypeError or ValueError."""
    kind = given["type"]
    cache = cache_marker_in(given)
    if kind == "text":
        return ContentPart(given["text"], cache=cache)
    if kind == "image_url":
        image = _as_mapping(given["image_url"], "url")
        return ContentPart(image=image["url"], cache=cache, detail=image.get("detail"))
    if kind == "input_audio":
        audio = given["input_audio"]
        media_type = _AUDIO_TYPES.get(audio["format"], f"audio/{audio['format']}")
        return ContentPart(file=File(data_url(media_type, audio["data"])), cache=cache)
    if kind == "file":
        return ContentPart(file=_read_file(_as_mapping(given["file"], "file_id")), cache=cache)
    raise ValueError(f"a message holds text, images, files and audio, not {kind!r} content.")


def cache_marker_in(given: Mapping[str, Any]) -> bool | str:
    """The value of `cache` for a part or a message that has Anthropic's or OpenAI's marker."""
    marker = given.get("cache_control") or given.get("prompt_cache_breakpoint")
    lifetime = marker.get("ttl") if isinstance(marker, Mapping) else None
    return lifetime or bool(marker)


def _as_mapping(given: Any, key: str) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else {key: given}


def _read_file(given: Mapping[str, Any]) -> File:
    name, media_type = given.get("filename"), given.get("format") or ""
    data, id = given.get("file_data"), given.get("file_id")
    if data is None and "://" not in (id or ""):
        return File("", media_type, name, id)
    url = data or id or ""  # litellm takes a URL in either place
    if url and ":" not in url:  # bare base64, which OpenAI takes for a PDF
        url = data_url(media_type or "application/pdf", url)
    return File(url, media_type, name)
