"""Makes text safe to print: it cannot steer a terminal or a shell, or give away a password."""

import re
import shlex
from collections.abc import Iterable

# Control characters but tab and newline, overrides of the writing direction, lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BREAKS = str.maketrans({"\n": r"\n", "\t": r"\t"})

# In running text a URL ends at a space. In a URL that stands alone, the password may hold one.
_PASSWORD_IN_TEXT = re.compile(r"(://[^:/\s]*):\S*(?=@)|([?&](?:ssl)?password=)[^&\s]*")
_PASSWORD_IN_URL = re.compile(r"(://[^:/]*):.*(?=@)|([?&](?:ssl)?password=)[^&]*", re.DOTALL)


def visible(text: str) -> str:
    """`text` with what a terminal would obey written out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return text if text.isprintable() else visible(text).translate(_BREAKS)


def clipped(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size - 1]}…"


def without_password(url: str) -> str:
    return _PASSWORD_IN_URL.sub(r"\1\2", url)


def without_passwords(text: str, urls: Iterable[str] = ()) -> str:
    """`text` without the password of any URL in it. `urls` are those that it may well quote."""
    for url in urls:
        text = text.replace(url, without_password(url))
    return _PASSWORD_IN_TEXT.sub(r"\1\2", text)


def shell_command(words: Iterable[str]) -> str:
    """A command that can be pasted into a shell, whatever its words hold."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if one_line(word) == word:
        return shlex.quote(word)
    octets = word.encode(errors="surrogateescape")
    return "$'{}'".format("".join(f"\\x{octet:02x}" for octet in octets))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
