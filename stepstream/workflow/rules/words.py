"""What bash makes of one word."""

import re
from typing import NamedTuple

UNKNOWN = "\0"
"""Stands in a word for what only the shell will know. No command line can hold it."""

_PIECE = re.compile(
    r"""
      '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\$`]|\\.|\$(?=[\s"/.,|)]))*+)"
    | \\(?P<escaped>.)
    | (?P<bare>(?:[^ \t\n'"\\$`;&|<>()]|\$(?=/|\Z))++)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')
_BRACES = re.compile(r"\{.*(,|\.\.).*\}", re.DOTALL)
_GLOB = re.compile(r"(?:[*?]|\[.*\])(?:.*[*?\]])?", re.DOTALL)


class Word(NamedTuple):
    source: str
    text: str
    """Without its quotes, and with `UNKNOWN` in place of a glob or an expansion."""
    expands: bool = False
    """Whether more than a glob is at work: a variable, a substitution or braces."""


def read_word(source: str) -> Word:
    text = unquoted = ""  # of one length: `unquoted` has a blank for each quoted character
    at = 0
    while piece := _PIECE.match(source, at):
        value = piece[piece.lastgroup or 0]
        if piece.lastgroup == "double":
            value = _ESCAPE_IN_QUOTES.sub(r"\1", value)
        elif piece[0] == "\\\n":
            value = ""
        text += value
        unquoted += value if piece.lastgroup == "bare" else " " * len(value)
        at = piece.end()
    if braces := _BRACES.search(unquoted):
        return Word(source, text[: braces.start()] + UNKNOWN, expands=True)
    if at < len(source):
        return Word(source, text + UNKNOWN, expands=True)
    if glob := _GLOB.search(unquoted):
        text = text[: glob.start()] + UNKNOWN + text[glob.end() :]
    return Word(source, text)
