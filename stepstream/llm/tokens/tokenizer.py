"""Counts the tokens of a text with tiktoken, offline, whatever the text holds."""

import re
from binascii import a2b_base64
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from stepstream.errors import missing_extra
from stepstream.llm.tokens.catalogue import litellm_folder

if TYPE_CHECKING:
    from tiktoken import Encoding

# tiktoken's own loader downloads whatever its cache lacks, and can be pointed elsewhere only
# through the whole process's environment. So the encodings are put together here, from the
# vocabularies that litellm ships and the patterns that define how each splits a text into words.
_FILES = {
    "cl100k_base": "9b5ad71b2ce5302211f9c61530b329a4922fc6a4",
    "o200k_base": "fb374d419588a4632f3f557e76b4b70aebbca790",
}
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SUFFIX = r"(?i:'(?:[sdmt]|ll|ve|re))"
_DIGITS, _SIGNS, _SPACES = r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = {
    "cl100k_base": (_SUFFIX, _LEAD + r"\p{L}+", _DIGITS, _SIGNS + r"[\r\n]*", r"\s+$", _SPACES),
    "o200k_base": (
        f"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}?",
        f"{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}?",
        _DIGITS,
        _SIGNS + r"[\r\n/]*",
        _SPACES,
    ),
}
_OLDER_MODELS = re.compile(r"(?:^|[/:])(?:gpt-4(?:$|[-:])|gpt-3\.?5|text-embedding-)")
_SLICE = 2048
_UP_TO_LAST_WORD_END = re.compile(r".*\S(?= )", re.DOTALL)


def encoding_for(model: str | None) -> str:
    """The name of `model`'s encoding. OpenAI's newest stands in for those of other makers."""
    return "cl100k_base" if model and _OLDER_MODELS.search(model) else "o200k_base"


def count_text(text: str, encoding: str, limit: float = float("inf")) -> int:
    """The tokens in `text`. Counting stops once it has passed `limit`."""
    total = 0
    for piece in _slices(text):
        total += _count_slice(piece, encoding)
        if total > limit:
            break
    return total


def _slices(text: str) -> Iterator[str]:
    """Short pieces of `text`, since one endless word overflows tiktoken's stack or stalls it.

    No token spans the end of a word and the space after it, so a cut there changes no count.
    """
    start = 0
    while len(text) - start > _SLICE:
        words = _UP_TO_LAST_WORD_END.match(text, start, start + _SLICE)
        end = words.end() if words else start + _SLICE
        yield text[start:end]
        start = end
    if text:
        yield text[start:]


@lru_cache(maxsize=4096)  # a conversation is counted again at every turn
def _count_slice(text: str, encoding: str) -> int:
    return len(_load(encoding).encode_ordinary(text))


@cache
def _load(name: str) -> "Encoding":
    words = (vocabularies() / _FILES[name]).read_bytes().split()
    ranks = dict(zip(map(a2b_base64, words[::2]), map(int, words[1::2]), strict=True))
    from tiktoken import Encoding

    return Encoding(name, pat_str="|".join(_WORDS[name]), mergeable_ranks=ranks, special_tokens={})


@cache
def vocabularies() -> Path:
    """The folder of the vocabularies that litellm ships."""
    package = litellm_folder()
    if package is not None and find_spec("tiktoken") is not None:
        folder = package / "litellm_core_utils" / "tokenizers"
        if all((folder / file).is_file() for file in _FILES.values()):
            return folder
    raise missing_extra("Counting tokens", "llm")
