"""`stepstream workflow run`."""

import os
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from stepstream import Overwrite, open_store
from stepstream.checkpoint import MEMORY
from stepstream.cli import params
from stepstream.cli.commands.run import view_maker
from stepstream.cli.display.text import without_password
from stepstream.cli.exits import Exit
from stepstream.cli.session import Session
from stepstream.cli.signals import run_until_signalled
from stepstream.cli.stores import store_option
from stepstream.cli.workflow.group import SharedOptions, subcommand
from stepstream.cli.workflow.quick import REFUSED
from stepstream.cli.workflow.tools import timeout_option
from stepstream.control import Json, Resume
from stepstream.engine import RunOptions
from stepstream.workflow import Refusal, WorkflowError
from stepstream.workflow.unattended import DEFAULT_JOBS, compile_workflow

_RUNS = ".pi/runs"


@subcommand("run")
@click.argument("name", default="default")
@click.option(
    "--jobs",
    "-j",
    metavar="N",
    type=click.IntRange(min=1),
    default=DEFAULT_JOBS,
    show_default=True,
    help="How many branches run at once.",
)
@timeout_option
@click.option(
    "--run-dir", metavar="DIR", help=f"What {{runDir}} expands to. The default is new, in {_RUNS}."
)
@click.option(
    "--answer",
    "answers",
    metavar="ID=JSON",
    multiple=True,
    callback=params.answer_table,
    help="Answer the run's question, and continue it.",
)
@click.option("--continue", "go_on", is_flag=True, help="Continue, and never start a new run.")
@click.option("--restart", is_flag=True, help="Start anew, even if the last run is unfinished.")
@store_option(required=False, help=f"Checkpoint here, and not to {_RUNS}/runs.db.")
@click.option("--thread", metavar="ID", help="The thread to run on. The default is from NAME.")
@click.option("--modes", metavar="MODE,...", callback=params.mode_list, help="The parts to print.")
@params.loop_option
def run(call: SharedOptions, **flags: Any) -> None:
    """Run .pi/workflows/NAME.workflow.json with no agent. An unfinished run is continued.

    With --json, each part of the stream is a line. The exit status is 0 if the run completed, 2 if
    it failed, 3 if it waits for an answer, and 130 after Ctrl-C.
    """
    if flags["restart"] and (flags["go_on"] or flags["answers"]):
        raise click.UsageError("--restart starts a run, so it cannot continue or answer one.")
    session = _session(call, flags)
    work = partial(_start_or_continue, session, call.conversation.project, flags)
    try:
        sys.exit(run_until_signalled(work, flags["loop"]))
    except KeyboardInterrupt:
        session.explain_interruption()
        sys.exit(Exit.INTERRUPTED)
    except Exception as error:
        if not session.has_started:
            raise
        session.explain_failure(error)
        sys.exit(REFUSED)


def _session(call: SharedOptions, flags: dict[str, Any]) -> Session:
    project = call.conversation.project
    app = compile_workflow(flags["name"], project, jobs=flags["jobs"], timeout=flags["timeout"])
    modes = flags["modes"] or (("custom", "updates") if call.as_json else ("custom",))
    return Session(
        app.with_store(open_store(flags["store"] or _runs_folder(project) / "runs.db")),
        RunOptions(thread=flags["thread"] or _default_thread(call, flags)),
        view_maker(modes, call.as_json),
        can_ask=not call.as_json and sys.stdin.isatty() and sys.stderr.isatty(),
        command=None if flags["store"] == MEMORY else _same_command(call, flags),
    )


def _default_thread(call: SharedOptions, flags: dict[str, Any]) -> str:
    """In a store that other projects may use too, it includes the project."""
    project, id_ = call.conversation.project, call.conversation.id
    thread: str = flags["name"] if id_ == "default" else f"{flags['name']}@{id_}"
    return f"{project}:{thread}" if flags["store"] else thread


async def _start_or_continue(session: Session, project: Path, flags: dict[str, Any]) -> Exit:
    thread = session.options["thread"] or ""
    last = None if flags["restart"] else await session.app.get_state(thread)
    if last is None or last.status in ("new", "completed"):
        if flags["go_on"] or flags["answers"]:
            raise Refusal(f"Thread {thread!r} has no unfinished run to continue or answer.")
        session.options["abandon"] = flags["restart"]
        run_dir = _run_dir(project, flags["name"], flags["run_dir"])
        return await session.run({"run_dir": run_dir, "completed": Overwrite([])})
    if flags["run_dir"] and os.path.abspath(flags["run_dir"]) != last.state.run_dir:
        raise Refusal(
            f"The unfinished run uses the folder {last.state.run_dir!r}. "
            "Leave --run-dir out to continue it, or pass --restart."
        )
    if answers := flags["answers"]:
        return await session.run(Resume({id_: Json(answer) for id_, answer in answers.items()}))
    if not flags["go_on"]:
        click.echo("Continuing the unfinished run. To start anew, pass --restart.", err=True)
    return await session.run(None)


def _runs_folder(project: Path) -> Path:
    if not (folder := project / _RUNS).is_dir():
        _make_folder(folder)
        (folder / ".gitignore").write_text("*\n")
    return folder


def _run_dir(project: Path, name: str, given: str | None) -> str:
    if given:
        _make_folder(Path(given))
        return os.path.abspath(given)
    label = re.sub(r"[^\w-]", "_", name)[:40]
    prefix = f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-"
    return tempfile.mkdtemp(prefix=prefix, dir=_runs_folder(project))


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WorkflowError(f"The folder {path} cannot be made: {error.strerror}.") from None


def _same_command(call: SharedOptions, flags: dict[str, Any]) -> list[str]:
    """This command, without what says where to start."""
    words = ["stepstream", "workflow", "run", flags["name"]]
    if call.conversation.project != Path.cwd():
        words += ("--project", str(call.conversation.project))
    shown = flags | {"modes": ",".join(flags["modes"])}
    for flag in ("jobs", "timeout", "store", "modes", "loop"):
        if click.get_current_context().get_parameter_source(flag) is ParameterSource.COMMANDLINE:
            words += (f"--{flag}", without_password(str(shown[flag])))
    return [*words, "--json"] if call.as_json else words
