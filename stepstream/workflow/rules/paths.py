"""Judges paths: first works out which files a path may mean, then matches those."""

import os
import re
import unicodedata
from collections.abc import Iterator
from os.path import realpath
from pathlib import Path

from stepstream.workflow.errors import Refusal, listed
from stepstream.workflow.files.definition import FOLDER, WorkflowNode
from stepstream.workflow.rules.patterns import fixed_part, path_regex

_SEARCH_LIMIT = 50_000  # entries looked at for a denied path, before giving up

# These mean something else to the process that opens them than they do to us.
_PER_PROCESS = re.compile(r"/+(proc/(self|thread-self)|dev/(fd|tcp|udp))/")
_NO_NAME = re.compile("[\0\ud800-\udfff]")
_ODD_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")


class PathRules:
    """The path lists of one node. Each check raises `Refusal`, or returns."""

    def __init__(
        self, name: str, node: WorkflowNode, *, project: Path, cwd: Path, source: Path
    ) -> None:
        self._name = name
        self._node = node
        self._project = project
        self._cwd = cwd
        self._own = [realpath(project / FOLDER), realpath(source)]
        # Where the file system ignores case, so must whatever forbids.
        self._ignores_case = (project / FOLDER.upper()).exists()
        self._denials = [(p, self._denial(p)) for p in node.path_denylist]

    def check(self, tool: str, path: str, *, guess: bool = True) -> None:
        """Check a path for one of the six file tools. With `guess`, as Pi and others read it."""
        writes = tool in ("write", "edit")
        given = [self._absolute(text) for text in (_spellings(path) if guess else [path])]
        for spelling in given:
            for meant in (os.path.normpath(spelling), *_resolutions(spelling)):
                self._refuse_denied(meant)
                if writes and self.is_own(meant):
                    raise Refusal(f"{path!r} belongs to the workflow, which only the user changes.")
        # A tool uses a spelling that exists. Only `write` may create one, as it was written.
        used = [each for each in given if _exists(each)]
        if tool == "write" or not used:
            used += [self._absolute(text) for text in (_readings(path) if guess else [path])]
        for spelling in used:
            for meant in _resolutions(spelling):
                self._refuse_unlisted(tool, meant)

    def check_beneath(self, path: str, *, ending: str = "") -> None:
        """Refuse a search that would come upon a denied file whose name has this `ending`."""
        for spelling in _spellings(path):
            for root in _resolutions(self._absolute(spelling)):
                for found in self._walk(root):
                    if found.lower().endswith(ending.lower()) and self._denied_by(found):
                        raise Refusal(
                            f"A search of {self._shown(root)!r} would reach "
                            f"{self._shown(found)!r}, which node {self._name!r} denies. "
                            "Search a narrower folder, or only files such as '*.py'."
                        )

    def is_own(self, path: str) -> bool:
        """Whether an absolute path is the workflow's file, or in the folder of its state."""
        if any(_within(self._folded(path), self._folded(own)) for own in self._own):
            return True
        try:
            status = os.stat(path)
            if status.st_nlink == 1 or os.path.isdir(path):
                return False
            others = [Path(self._own[1]), *Path(self._own[0]).glob(".state*")]
            return any(os.path.samestat(status, os.stat(other)) for other in others)  # a hard link
        except OSError:
            return False

    def names_own(self, word: str) -> bool:
        """Whether a command's argument is, or may well be, one of the workflow's own files."""
        if "/" not in word and not os.path.lexists(self._cwd / word):
            return False
        path = realpath(self._cwd / word)
        return self.is_own(path) or path == realpath(self._project / ".pi")

    def _absolute(self, path: str) -> str:
        absolute = os.path.join(self._cwd, path)
        if _NO_NAME.search(path) or _PER_PROCESS.match(os.path.normpath(absolute)):
            raise Refusal(f"The guard cannot tell which file {path!r} is. Give a plain path.")
        return absolute

    def _refuse_denied(self, path: str) -> None:
        if pattern := self._denied_by(path):
            raise Refusal(
                f"Node {self._name!r} denies the path {self._shown(path)!r}: "
                f"its pathDenylist has {pattern!r}."
            )

    def _refuse_unlisted(self, tool: str, path: str) -> None:
        kind = tool if tool in ("read", "write", "edit") else "path"
        patterns: tuple[str, ...] = getattr(self._node, f"{kind}_allowlist")
        if patterns and not any(self._allows(p, path, folder=kind == "path") for p in patterns):
            raise Refusal(
                f"Node {self._name!r} does not allow the path {self._shown(path)!r}. "
                f"Its {kind}Allowlist has: {listed(patterns)}."
            )

    def _allows(self, pattern: str, path: str, *, folder: bool) -> bool:
        fixed, rest = fixed_part(pattern)
        base = os.path.normpath(self._project / os.path.expanduser(fixed))
        if not _within(base, str(self._project)):
            # /tmp is a link on macOS. In the project no link is followed: the agent can make them.
            base = realpath(base)
        if path == str(self._project) and pattern == "*":
            return True
        return bool(re.fullmatch(_regex(base, rest, folder=folder), path, re.DOTALL))

    def _denial(self, pattern: str) -> re.Pattern[str]:
        rest = self._folded(fixed_part(pattern)[1])
        choices = [_regex(self._folded(base), rest, folder=True) for base in self._bases(pattern)]
        if pattern.startswith("**"):
            # This holds outside the project too. Inside, the folders above it must not count.
            inside = re.escape(self._folded(str(self._project)))
            choices.append(f"(?!{inside}(?:/|$)){_regex('/', rest, folder=True)}")
        return re.compile("|".join(choices), re.DOTALL)

    def _bases(self, pattern: str) -> set[str]:
        """Where a denial applies: by its own name, and where that leads."""
        base = self._project / os.path.expanduser(fixed_part(pattern)[0])
        return {os.path.normpath(base), realpath(base)}

    def _denied_by(self, path: str) -> str | None:
        folded = self._folded(path)
        return next((pattern for pattern, regex in self._denials if regex.fullmatch(folded)), None)

    def _walk(self, root: str) -> Iterator[str]:
        """The files under `root`, in folders that a denial reaches. Searches follow no links."""
        patterns = self._node.path_denylist
        bases = [self._folded(base) for pattern in patterns for base in self._bases(pattern)]
        bases += ["/" for pattern in patterns if pattern.startswith("**")]
        folders, seen = [root], 0
        for folder in folders:
            folded = self._folded(folder)
            if not any(_within(folded, base) or _within(base, folded) for base in bases):
                continue
            for entry in _entries(folder):
                seen += 1
                if seen > _SEARCH_LIMIT:
                    raise Refusal(
                        f"{self._shown(root)!r} is too large to rule out a denied path in it. "
                        "Search a narrower folder."
                    )
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    yield entry.path

    def _folded(self, path: str) -> str:
        path = unicodedata.normalize("NFC", path)
        return path.casefold() if self._ignores_case else path

    def _shown(self, path: str) -> str:
        return os.path.relpath(path, self._project) if _within(path, str(self._project)) else path


def _spellings(path: str) -> list[str]:
    plain = _readings(path)
    return list(dict.fromkeys(plain + [other for text in plain for other in _lookalikes(text)]))


def _readings(path: str) -> list[str]:
    """What an agent's file tool may make of a path. Some versions of Pi drop a leading `@`."""
    plain = []
    for text in dict.fromkeys([path, path.removeprefix("@")]):
        if text.startswith("file://"):
            from urllib.parse import unquote, urlsplit

            text = unquote(urlsplit(text).path)
        plain.append(os.path.expanduser(text) if text.partition("/")[0] == "~" else text)
    return plain


def _lookalikes(path: str) -> list[str]:
    """Pi and Claude Code forgive stray spaces, and the way that macOS names its screenshots."""
    forms = []
    for text in (path, path.strip(), _ODD_SPACES.sub(" ", path)):
        for form in (text, unicodedata.normalize("NFD", text)):
            narrow = re.sub(r"(?i) (?=[AP]M\.)", "\u202f", form)
            forms += [form, form.replace("'", "\u2019"), narrow]
    return forms


def _resolutions(path: str) -> list[str]:
    """After a link, `..` is the target's parent to the kernel, and the link's parent to Node."""
    return list(dict.fromkeys([realpath(path), realpath(os.path.normpath(path))]))


def _regex(base: str, rest: str, *, folder: bool) -> str:
    """The pattern `rest` under `base`. With `folder`, `a/**` takes in `a` itself."""
    if not rest:
        return re.escape(base)
    body = path_regex(f"/{rest}")
    if folder and f"/{rest}".endswith("/**"):
        body = path_regex(f"/{rest}"[:-3]) + "(?:/.*)?"
    return re.escape(base.rstrip("/")) + body


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:  # no folder, or one that the search could not read either
        return []


def _exists(path: str) -> bool:
    return any(map(os.path.lexists, (path, os.path.normpath(path))))


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
