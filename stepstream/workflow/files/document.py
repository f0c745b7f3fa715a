"""Reads JSON so that every complaint can say where in the file it belongs."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

from stepstream.workflow.errors import WorkflowError

_T = TypeVar("_T")

_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
_ABSENT = object()


class _Object(dict[str, Any]):
    """A JSON object that remembers a repeated key, which `json` would drop in silence."""

    repeated: str | None = None

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        for key, value in pairs:
            if key in self:
                self.repeated = key
            self[key] = value


class LocatedValue:
    """A JSON value and its place. One that is absent reads as empty."""

    def __init__(self, raw: object, label: str, place: str, warnings: list[str]) -> None:
        self._raw = raw
        self._label = label
        self._place = place
        self.warnings = warnings  # shared by the whole document

    @property
    def absent(self) -> bool:
        return self._raw is _ABSENT

    def error(self, problem: str) -> WorkflowError:
        return WorkflowError(self._located(problem))

    def __getitem__(self, key: str) -> "LocatedValue":
        """A member that must be there."""
        members = self._object()
        if key not in members:
            raise self.error(f"the key {key!r} is missing. Add it.")
        return self._child(key, members[key])

    def get(self, key: str) -> "LocatedValue":
        """A member that may be left out, or null."""
        raw = self._object().get(key)
        return self._child(key, _ABSENT if raw is None else raw)

    def members(self) -> dict[str, "LocatedValue"]:
        return {key: self._child(key, raw) for key, raw in self._object().items()}

    def items(self) -> list["LocatedValue"]:
        return [self._child(index, raw) for index, raw in enumerate(self._as(list))]

    def text(self) -> str:
        return self._as(str)

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def flag(self) -> bool:
        return self._as(bool)

    def check_keys(self, known: Collection[str], *, elsewhere: Collection[str]) -> None:
        """Refuse a key that is misspelt, or belongs `elsewhere`. Only warn of any other.

        Files in the wild carry notes of their own, and must load. But a slip such as
        `pathDenyList` would switch a rule off.
        """
        for key, member in self.members().items():
            if key in known or key.startswith(("$", "x-")):
                continue
            if key in elsewhere:
                raise member.error(f"this key has no effect here. Use one of: {', '.join(known)}.")
            if meant := _closest(key, known):
                raise member.error(f"unknown key. Did you mean {meant!r}?")
            self.warnings.append(member._located("unknown key, ignored."))

    def _object(self) -> dict[str, Any]:
        members = self._as(dict)
        if isinstance(members, _Object) and members.repeated is not None:
            raise self.error(f"duplicate key {members.repeated!r}. Remove or rename one.")
        return members

    def _as(self, kind: type[_T]) -> _T:
        if self.absent:
            return kind()
        if not isinstance(self._raw, kind):
            raise self.error(f"expected {_KINDS[kind]}, found {_described(self._raw)}.")
        return self._raw

    def _child(self, key: str | int, raw: object) -> "LocatedValue":
        plain = isinstance(key, str) and key.replace("-", "_").isidentifier()
        step = f".{key}" if plain else f"[{json.dumps(key, ensure_ascii=False)}]"
        return LocatedValue(raw, self._label, self._place + step, self.warnings)

    def _located(self, problem: str) -> str:
        return f"{self._label}: {self._place.removeprefix('.') or 'top level'}: {problem}"


def read_document(path: Path, *, label: str) -> LocatedValue:
    """Parse a file. A missing one raises `FileNotFoundError`, and all else `WorkflowError`."""
    try:
        # Given bytes, `json` detects the encoding and skips a byte-order mark.
        raw = json.loads(path.read_bytes(), object_pairs_hook=_Object)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise WorkflowError(f"{label} cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise WorkflowError(f"{label}: {_syntax_problem(error)}") from None
    except UnicodeDecodeError as error:
        raise WorkflowError(f"{label}: byte {error.start} is not text. Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise WorkflowError(f"{label}: a value is too deeply nested or too long.") from None
    return LocatedValue(raw, label, "", [])


def _syntax_problem(error: json.JSONDecodeError) -> str:
    text, at = error.doc, error.pos
    if not text.strip():
        return "the file is empty."
    problem = f"not valid JSON ({error.msg.removesuffix(' at')})."
    # Python 3.13 points at a trailing comma, and earlier versions at the bracket after it.
    comma = at if text.startswith(",", at) else len(text[:at].rstrip()) - 1
    if re.match(r",\s*[]}]", text[comma:]):
        at, problem = comma, "JSON allows no trailing comma. Remove it."
    elif text.startswith(("//", "/*", "#"), at):
        problem = 'JSON allows no comments. Use a "description".'
    line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
    return f"line {line}, column {column}: {problem}"


def _closest(key: str, known: Collection[str]) -> str | None:
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(key.lower(), by_lower, n=1, cutoff=0.7)
    return by_lower[close[0]] if close else None


def _described(raw: object) -> str:
    if isinstance(raw, dict | list):
        return "an object" if isinstance(raw, dict) else "a list"
    return json.dumps(raw)[:60]
