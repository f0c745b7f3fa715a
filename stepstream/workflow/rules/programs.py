"""What the guard knows of particular programs. No such table is ever complete."""

import re
from collections.abc import Sequence
from os.path import basename

from stepstream.workflow.errors import Refusal

_WRAPPED_WORDS = 500  # the work is quadratic, and a hook that times out lets the call through


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = _names("sh bash zsh dash ash ksh fish csh tcsh pwsh source .")
CHANGE_FOLDER = _names("cd pushd popd")
ONLY_READ = _names("cat head tail ls wc grep diff stat file jq echo test")

# These run a command that is spelt out in their arguments.
_WRAPPERS = _names(
    "builtin busybox caffeinate chrt command doas env exec ionice nice nohup setsid stdbuf sudo "
    "taskset time timeout"
)
# These run text, add arguments of their own, or change what a later word means.
_HIDERS = SHELLS | _names(
    "alias bind chroot compgen complete coproc declare enable eval export fc flock hash let local "
    "mapfile parallel read readarray readonly script shopt su trap typeset watch xargs"
)
_HIDING_OPTIONS = {
    "find": re.compile(r"-(exec|ok)(dir)?"),
    "env": re.compile(r"-[a-z0]*S.*|--s.*|\w+=.*", re.DOTALL),
    "sudo": re.compile(r"-[A-Za-z]*[si][A-Za-z]*|--(shell|login)|\w+=.*", re.DOTALL),
}

_AGENTS_SUBCOMMANDS = _names("status graph validate check transition fanout run-node")


def layers(words: Sequence[str]) -> list[Sequence[str]]:
    """A command, and all that it may wrap. Options are not told apart, so any word may start it."""
    if basename(words[0]) not in _WRAPPERS:
        return [words]
    if len(words) > _WRAPPED_WORDS:
        raise Refusal(f"The guard reads at most {_WRAPPED_WORDS} words after {words[0]!r}.")
    return [words[at:] for at in range(len(words))]


def hides_a_command(words: Sequence[str]) -> bool:
    """Whether what will run cannot be read off the words."""
    program = basename(words[0])
    option = _HIDING_OPTIONS.get(program)
    if words == ["."]:  # a folder, as the last argument of a wrapped command
        return False
    return program in _HIDERS or bool(option and any(map(option.fullmatch, words[1:])))


def evaluates_a_name(words: Sequence[str]) -> bool:
    """Bash runs a substitution in the subscript of a variable's name, however it was quoted."""
    return words[0] in ("printf", "test", "[") and any(w.startswith("-v") for w in words[1:])


def controls_the_guard(words: Sequence[str]) -> bool:
    """Whether this runs a subcommand of `stepstream workflow` that is for the user alone."""
    if any(map(hides_a_command, layers(words))):
        words = re.findall(r"""[^\s;&|()'"`]+""", " ".join(words))
    for at, word in enumerate(words[:-1]):
        if re.search(r"(^|/|-m)stepstream(\.cli\S*)?$", word) and words[at + 1] == "workflow":
            subcommand = _subcommand(words[at + 2 :])
            if subcommand is not None and subcommand not in _AGENTS_SUBCOMMANDS:
                return True
    return False


def _subcommand(arguments: Sequence[str]) -> str | None:
    remaining = iter(arguments)
    for word in remaining:
        if word in ("--id", "--project"):
            next(remaining, None)
        elif not word.startswith("-"):
            return word
    return None
