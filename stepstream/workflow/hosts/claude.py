"""Claude Code's PreToolUse hook: its tool calls, in the words of a workflow file."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from stepstream.workflow.errors import WorkflowError
from stepstream.workflow.guard.statefile import StateFile

# Claude Code's name: the file's name, and the key under which the tool takes its path.
_TOOLS = {
    "Bash": ("bash", None),
    "PowerShell": ("powershell", None),
    "Read": ("read", "file_path"),
    "NotebookRead": ("read", "notebook_path"),
    "Write": ("write", "file_path"),
    "Edit": ("edit", "file_path"),
    "MultiEdit": ("edit", "file_path"),
    "NotebookEdit": ("edit", "notebook_path"),
    "Grep": ("grep", None),
    "Glob": ("find", None),
    "LS": ("ls", None),
}
_OVER_MCP = re.compile(r"mcp__.+__(workflow_(?:transition|fanout|run_node))")


class HookCall(NamedTuple):
    tool: str
    input: dict[str, Any]
    cwd: str | None


def read_call(event: bytes) -> HookCall:
    """The call that a hook's standard input describes."""
    try:
        fields = json.loads(event)
    except (ValueError, RecursionError) as error:
        raise WorkflowError(f"The hook's input is not JSON: {error}.") from None
    match fields:
        case {"tool_name": str(name), "tool_input": dict(tool_input)}:
            cwd = fields.get("cwd")
        case _:
            raise WorkflowError(
                "The hook's input needs a string tool_name and an object tool_input. "
                "Run it as a PreToolUse hook."
            )
    if not isinstance(cwd, str | None):
        raise WorkflowError("The cwd in the hook's input must be a string.")
    tool, path_key = _TOOLS.get(name, (name, None))
    if ours := _OVER_MCP.fullmatch(name):
        tool = ours[1]
    if path_key:
        tool_input = {"path": tool_input.get(path_key)}
    return HookCall(tool, tool_input, cwd)


def find_project(starts: Iterable[str | None], conversation: str) -> Path:
    """The first folder at or above one of `starts` that has the conversation's state.

    The hook runs wherever the agent's last `cd` went, and the guard must not end there.
    """
    for start in filter(None, starts):
        for folder in (Path(start).absolute(), *Path(start).absolute().parents):
            if StateFile(folder, conversation).path.exists():
                return folder
    return Path()
