"""Judges a command line.

With a command list, every command in the line must pass, and any doubt refuses. With none, the
shell is free, but for its redirections and plain attempts on the guard itself.
"""

import os
import re
from collections.abc import Sequence
from os.path import basename

from stepstream.workflow.errors import Refusal, listed
from stepstream.workflow.files.definition import WorkflowNode
from stepstream.workflow.rules import programs
from stepstream.workflow.rules.paths import PathRules
from stepstream.workflow.rules.patterns import command_matches
from stepstream.workflow.rules.shell import Redirection, Script, SimpleCommand
from stepstream.workflow.rules.words import UNKNOWN

_NOT_FILES = {"/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"}


class CommandRules:
    """The command lists of one node."""

    def __init__(self, name: str, node: WorkflowNode, paths: PathRules) -> None:
        self._name = name
        self._node = node
        self._paths = paths
        self._has_lists = bool(node.bash_allowlist or node.bash_denylist)

    def check(self, line: str) -> None:
        script = Script(line)
        # A line that the file spells out in full is one that its author vouches for.
        spelt_out = "*" not in line and line.strip() in self._node.bash_allowlist
        limits_files = self._limits(writes=True) or self._limits(writes=False)
        if (
            not spelt_out
            and script.doubts
            and (self._has_lists or (script.misread and limits_files))
        ):
            raise self._cannot_vouch(script.doubts[0])
        for command in script.commands:
            if command.words:
                self._check_command(command, spelt_out=spelt_out)
        for phrase in script.phrases:
            self._refuse_denied(phrase, [phrase.strip()], tighten=True)
        for redirection in script.redirections:
            earlier = script.commands[: redirection.after + 1]
            self._check_redirection(redirection, earlier, spelt_out=spelt_out)

    def _check_command(self, command: SimpleCommand, *, spelt_out: bool) -> None:
        words = [word.text for word in command.words]
        shown = " ".join(word.source for word in command.assignments + command.words)
        if self._node.bash_denylist:
            self._refuse_denied(shown, [shown, *_disguises(words)])
        if spelt_out:
            return
        self._protect_the_guard(words, shown)
        if not self._has_lists:
            return
        if re.search(rf"[\s{UNKNOWN}]", words[0]) or programs.evaluates_a_name(words):
            raise self._cannot_vouch(f"what this would run: {shown!r}")
        patterns = [p for p in self._node.bash_allowlist if _allows(p, command)]
        if self._node.bash_allowlist and not patterns:
            raise Refusal(
                f"Node {self._name!r} does not allow the command {shown!r}. "
                f"Its bashAllowlist has: {listed(self._node.bash_allowlist)}."
            )
        if self._node.bash_denylist and all("*" in pattern for pattern in patterns):
            self._refuse_hidden(command, shown, allowlisted=bool(patterns))

    def _refuse_denied(self, shown: str, forms: Sequence[str], *, tighten: bool = False) -> None:
        for pattern in self._node.bash_denylist:
            pairs = [(pattern, form) for form in forms]
            pairs += [(_tight(pattern), _tight(form)) for form in forms if tighten]
            if any(command_matches(*pair) for pair in pairs):
                raise Refusal(
                    f"Node {self._name!r} denies the command {shown[:200]!r}: "
                    f"its bashDenylist has {pattern!r}."
                )

    def _refuse_hidden(self, command: SimpleCommand, shown: str, *, allowlisted: bool) -> None:
        """Refuse the ways in which a denied command could run without being seen."""
        words = [word.text for word in command.words]
        if command.assignments and not allowlisted:
            raise self._cannot_vouch(f"an assignment: {command.assignments[0].source!r}")
        for layer in programs.layers(words):
            if programs.hides_a_command(layer) and not (allowlisted and _runs_a_file(layer)):
                raise self._cannot_vouch(f"what {layer[0]!r} would run: {shown!r}")
        for form in _disguises(words):
            known, glob, _ = form.partition(UNKNOWN)
            heads = (pattern.partition("*")[0] for pattern in self._node.bash_denylist)
            if glob and any(head.startswith(known) or known.startswith(head) for head in heads):
                raise self._cannot_vouch(f"a glob that could make a denied command: {shown!r}")

    def _protect_the_guard(self, words: list[str], shown: str) -> None:
        if programs.controls_the_guard(words):
            raise Refusal(f"Only the user may run {shown!r}. Ask them, or use workflow_transition.")
        if basename(words[0]) in programs.ONLY_READ:
            return
        for word in words[1:]:
            path = os.path.expanduser(word.rpartition("=")[2].replace(UNKNOWN, "_"))
            if self._paths.names_own(path):
                raise Refusal(f"{shown!r} could change the workflow, which only the user changes.")

    def _check_redirection(
        self, redirection: Redirection, earlier: list[SimpleCommand], *, spelt_out: bool
    ) -> None:
        target, writes, _ = redirection
        if target.text in _NOT_FILES:
            return
        if writes and not spelt_out and self._is_read_only():
            raise Refusal(
                f"Node {self._name!r} writes no files, so output cannot go to {target.source!r}."
            )
        path = os.path.expanduser(target.text) if target.source[0] == "~" else target.text
        unknown = UNKNOWN in path or (target.source[0] == path[:1] == "~")  # such as `~-`
        if self._limits(writes=writes) and not spelt_out:
            if unknown:
                raise self._cannot_vouch(f"a redirection to {target.source!r}")
            if mover := _moves(earlier, path):
                raise self._cannot_vouch(f"a redirection to {target.source!r} after {mover!r}")
        if not unknown:
            self._paths.check("write" if writes else "read", path, guess=False)

    def _limits(self, *, writes: bool) -> bool:
        allowlist = self._node.write_allowlist if writes else self._node.read_allowlist
        return bool(allowlist or self._node.path_denylist or (writes and self._has_lists))

    def _is_read_only(self) -> bool:
        node = self._node
        may_write = "write" in node.allowed_tools or node.write_allowlist
        return bool(node.bash_allowlist) and not may_write

    def _cannot_vouch(self, what: str) -> Refusal:
        return Refusal(
            f"In node {self._name!r}, the guard cannot vouch for {what}. "
            "Use plain commands, with their words written out."
        )


def _allows(pattern: str, command: SimpleCommand) -> bool:
    """Assignments match one for one, so that the `*` of `A=* make` cannot hold a program."""
    *heads, rest = pattern.split(" ", len(command.assignments))
    if len(heads) != len(command.assignments) or not all(
        "=" in head and command_matches(head, word.text)
        for head, word in zip(heads, command.assignments, strict=True)
    ):
        return False
    text = " ".join(word.text for word in command.words)
    source = " ".join(word.source for word in command.words)
    return command_matches(rest, text) or (UNKNOWN not in text and command_matches(rest, source))


def _disguises(words: list[str]) -> list[str]:
    """A command as a denylist should see it: unwrapped, and with or without folders and `~`."""
    forms = []
    for program, *arguments in programs.layers(words):
        at_home = [
            os.path.expanduser(word) if word[:2] in ("~", "~/") else word for word in arguments
        ]
        for name in {program, basename(program)}:
            forms += [" ".join([name, *arguments]), " ".join([name, *at_home])]
    return forms


def _runs_a_file(words: Sequence[str]) -> bool:
    """`bash test.sh` hides no more than `./test.sh` does."""
    is_shell = basename(words[0]) in programs.SHELLS
    return is_shell and len(words) > 1 and not re.match(rf"[-+{UNKNOWN}]|.*\b(dev|proc)/", words[1])


def _moves(commands: list[SimpleCommand], path: str) -> str | None:
    """The program among `commands` after which `path` may be some other file."""
    movers = {"ln"} if os.path.isabs(path) else {"ln", "eval", "source", *programs.CHANGE_FOLDER}
    for command in commands:
        words = [word.text for word in command.words]
        for layer in programs.layers(words) if words else ():
            if basename(layer[0]) in movers:
                return layer[0]
    return None


def _tight(text: str) -> str:
    """Without the blanks that mean nothing, so that `curl * | sh` catches `curl x|sh`."""
    return re.sub(r" ?([|&;<>]) ?", r"\1", " ".join(text.split()))
