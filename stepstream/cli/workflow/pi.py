"""The Python side of the Pi extension, which is in stepstream/workflow/pi."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

import stepstream.workflow
from stepstream.cli.workflow.group import SharedOptions, subcommand
from stepstream.errors import did_you_mean
from stepstream.workflow import Conversation, Refusal, Reply, WorkflowError

_VERBS = ("start", "status", "graph", "goto", "reset")
_ALREADY_IN_TEXT = ("stdout", "stderr", "prompt")  # Pi would store them twice in its session


@subcommand("pi-path")
def pi_path(_: SharedOptions) -> Reply:
    """Print the folder of the Pi extension, for `pi install "$(stepstream workflow pi-path)"`."""
    path = str(Path(stepstream.workflow.__file__).with_name("pi"))
    return Reply(path, {"path": path})


@subcommand("pi-call")
def pi_call(call: SharedOptions) -> None:
    """Answer one JSON request of the Pi extension, read from standard input.

    A refusal is a reply like any other, so a status other than 0 means that there is no answer.
    """
    request = json.loads(sys.stdin.buffer.read())
    conversation = Conversation(call.conversation.project, request["id"])
    try:
        ok, (text, data) = True, _answer(conversation, request)
    except WorkflowError as error:
        ok, text, data = False, str(error), getattr(error, "data", {})
    details = {key: value for key, value in data.items() if key not in _ALREADY_IN_TEXT}
    bar = data.get("statusBar") or _status_bar(conversation)
    click.echo(json.dumps({"ok": ok, "text": text, "details": details, "bar": bar}))


def _answer(conversation: Conversation, request: dict[str, Any]) -> Reply:
    match request:
        case {"type": "check", "name": str(name), "input": dict(given)}:
            return conversation.check(name, given)
        case {"type": "prompt"}:
            data = conversation.status().data
            return Reply(data["prompt"], data)
        case {"type": "command", "line": str(line)}:
            return _command(conversation, line)
        case {"type": "tool", "name": str(name), "input": dict(given)}:
            # Imported here, because a check comes before every tool call and needs no event loop.
            from stepstream.cli.signals import run_until_signalled
            from stepstream.workflow import call_tool

            return run_until_signalled(partial(call_tool, conversation, name, given))
    raise Refusal("stepstream does not know this request. Install the extension that came with it.")


def _command(conversation: Conversation, line: str) -> Reply:
    """`/workflow LINE`. All that follows the verb is one name, spaces and quotes included."""
    match line.strip().split(maxsplit=1):
        case [] | ["status", *_]:
            return conversation.status()
        case ["start", *name]:
            return conversation.start(*name)
        case ["graph", *name]:
            return conversation.graph(*name)
        case ["goto", node]:
            return conversation.goto(node)
        case ["goto"]:
            raise Refusal("Name the node, as in /workflow goto NODE.")
        case ["reset", *_]:
            return conversation.reset()
    verb = line.split()[0]
    raise Refusal(f"There is no /workflow {verb}. {did_you_mean(verb, _VERBS)}")


def _status_bar(conversation: Conversation) -> str:
    try:
        return str(conversation.status().data["statusBar"])
    except WorkflowError:
        return "wf:error"
