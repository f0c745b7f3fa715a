"""Finds the paths and the command in a tool's input, and hands each to its rules."""

import re
from collections.abc import Mapping

from stepstream.workflow.errors import Refusal
from stepstream.workflow.files.definition import WorkflowNode
from stepstream.workflow.rules.paths import PathRules

_ONE_ENDING = re.compile(r"(?:\*\*/)?\*(\.[\w.]+)")


def check_input(
    name: str, node: WorkflowNode, paths: PathRules, tool: str, tool_input: Mapping[str, object]
) -> None:
    """Refuse an input that the lists of the node `name` do not allow."""
    limits_reading = node.read_allowlist or node.path_denylist
    if tool == "bash":
        from stepstream.workflow.rules.commands import CommandRules  # with it comes the parser

        CommandRules(name, node, paths).check(_text(tool, tool_input, "command"))
    elif tool == "powershell" and (node.bash_allowlist or node.bash_denylist):
        raise Refusal(f"Node {name!r} limits commands, and the guard can read only bash.")
    elif tool in ("write", "edit") or (tool == "read" and limits_reading):
        paths.check(tool, _text(tool, tool_input, "path"))
    elif tool in ("ls", "grep", "find") and (node.path_allowlist or node.path_denylist):
        _check_search(paths, tool, tool_input)


def _check_search(paths: PathRules, tool: str, tool_input: Mapping[str, object]) -> None:
    keys = [key for key in ("path", "cwd", "directory") if tool_input.get(key) is not None]
    # Pi knows only `path`, so without it the search may start at the root whatever else is given.
    roots = [_text(tool, tool_input, key) for key in keys] + ([] if "path" in keys else ["."])
    glob = str(tool_input.get("pattern" if tool == "find" else "glob") or "")
    if tool == "find" and re.search(r"(^|[{,])[/~]|\.\.", glob):
        raise Refusal(f"The pattern {glob!r} may leave its folder. Give the folder as the path.")
    ending = _ONE_ENDING.fullmatch(glob)
    for root in roots:
        paths.check(tool, root)
        if tool != "ls":
            paths.check_beneath(root, ending=ending[1] if ending else "")


def _text(tool: str, tool_input: Mapping[str, object], key: str) -> str:
    value = tool_input.get(key)
    if not isinstance(value, str):
        raise Refusal(f"The input of {tool!r} needs a string {key!r}, for the guard to check.")
    return value
