"""`File`: a document or a recording that goes with a message."""

import mimetypes
import os
import re
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Self
from urllib.parse import unquote_to_bytes

from msgspec.structs import force_setattr

from stepstream.llm.pydantic_fields import PydanticField

LANGCHAIN_BLOCK = "application/vnd.langchain.block+json"
"""The media type of a file that holds a LangChain content block which has no counterpart here. A
LangChain model gets the block back as it was, and any other refuses the file."""

# `mimetypes` gives some of these under names that providers refuse, such as "audio/x-wav".
_MEDIA_TYPES = {
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".md": "text/markdown",
    ".ogg": "audio/ogg",
    ".wav": "audio/wav",
    ".webp": "image/webp",
}
_URL = re.compile(r"data:|(?!file:)[a-z][a-z0-9+.-]{1,20}://", re.IGNORECASE)
_LONGEST_HEADER = 256


class File(PydanticField, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """A PDF, a recording or another file in a message. It has either a `url` or an `id`.

    Attributes:
        url: A data URL that holds the file, or an address from which the provider fetches it.
        media_type: Such as "application/pdf" or "audio/wav". By default it is taken from a data
            URL, or else from the ending of `name` or `url`. It is empty if neither tells.
        name: The file's name, which some providers show to the model.
        id: The provider's id for a file that has been uploaded to it.

    Example:
        ```python
        question = Message("user", "What is the total?", files=(File.read("invoice.pdf"),))
        ```
    """

    url: str = ""
    media_type: str = ""
    name: str | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.url, str):
            raise TypeError("a File takes a URL. Use File.read(path) or File.from_bytes(data).")
        if bool(self.url) == bool(self.id):
            raise ValueError("a File needs a url or an id, and not both")
        if self.url and not _URL.match(self.url):
            raise ValueError(
                f"a File takes a URL, not {self.url[:40]!r}. For a path, use File.read(path)"
            )
        if self.is_inline and not self._header:
            raise ValueError("a File's data URL is like 'data:application/pdf;base64,...'")
        if not self.media_type:
            stated = self._header.removeprefix("data:").partition(";")[0]
            path = "" if self.is_inline else self.url.partition("?")[0]
            force_setattr(self, "media_type", stated or _guess(self.name or "") or _guess(path))

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str, name: str | None = None) -> Self:
        """Make a file that the message itself holds.

        Args:
            data: The file's contents.
            media_type: Such as "application/pdf".
            name: The file's name.

        Returns:
            A file whose `url` is a data URL.
        """
        return cls(data_url(media_type, b64encode(data).decode()), media_type, name)

    @classmethod
    def read(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        """Read a file from disk.

        Args:
            path: Where it is. Only the last part goes into the message, as the `name`.
            media_type: By default it is told from the name's ending.

        Returns:
            A file whose `url` is a data URL.

        Raises:
            ValueError: The name does not tell the media type, and none is given.
        """
        source = Path(path)
        media_type = media_type or _guess(source.name)
        if not media_type:
            raise ValueError(f"The name {source.name!r} tells no media type. Give media_type.")
        return cls.from_bytes(source.read_bytes(), media_type, source.name)

    @property
    def is_inline(self) -> bool:
        """Whether the message itself holds the file, in a data URL."""
        return self.url.startswith("data:")

    @property
    def is_audio(self) -> bool:
        """Whether the file is a recording."""
        return self.media_type.startswith("audio/")

    @property
    def base64(self) -> str | None:
        """The contents in base64, or None if the file is not inline."""
        if not self.is_inline:
            return None
        body = self.url[len(self._header) + 1 :]
        is_encoded = self._header.endswith(";base64")
        return body if is_encoded else b64encode(unquote_to_bytes(body)).decode()

    @property
    def data(self) -> bytes | None:
        """The contents, or None if the file is not inline. Bad base64 raises `ValueError`."""
        encoded = self.base64
        return None if encoded is None else b64decode(encoded)

    @property
    def _header(self) -> str:
        """What a data URL has before its comma."""
        end = self.url.find(",", 0, _LONGEST_HEADER) if self.is_inline else -1
        return self.url[: max(end, 0)]


def data_url(media_type: str, base64: str) -> str:
    """The data URL for contents that are in base64 already."""
    return f"data:{media_type};base64,{base64}"


def _guess(name: str) -> str:
    """The media type that the ending of `name` stands for, or an empty string."""
    ending = os.path.splitext(name)[1].lower()
    return _MEDIA_TYPES.get(ending) or mimetypes.types_map.get(ending, "")
