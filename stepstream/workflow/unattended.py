"""Compiles a workflow to a graph that needs no agent.

Each of the file's nodes is a node of the graph. It runs its command, finds out where to go, and
jumps there. A fan-out is a `Send` for each item, so its branches make one step, and each jumps to
the join. The command runs under `rt.once`, so a question or a crash after it does not repeat it.
"""

import codecs
import json
import operator
import os
import shlex
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from stepstream import CompiledGraph, Runtime, StateGraph, Store
from stepstream.control import START, Command, Send
from stepstream.workflow.choices import Move, decide, evident_join, evident_template
from stepstream.workflow.errors import Refusal, WorkflowError, listed
from stepstream.workflow.files.definition import FANOUT_TOOL, RUN_NODE_TOOL, Workflow, load_workflow
from stepstream.workflow.guard import machine
from stepstream.workflow.guard.machine import State
from stepstream.workflow.process import CommandError, run_process

RESULT_VARIABLE = "STEPSTREAM_RESULT"
DEFAULT_JOBS = 4

_LONGEST_LINE = 64 * 1024
_QUOTED_BYTES = 2000


class Progress(msgspec.Struct):
    """The state of an unattended run.

    Attributes:
        run_dir: The folder that a command's `{runDir}` stands for.
        completed: Each node and branch that has ended, as often as it has.
    """

    run_dir: str
    completed: Annotated[list[str], operator.add] = []


class Branch(msgspec.Struct, frozen=True):
    """What a fan-out sends to its template's node: the branch's name, and where it then goes."""

    name: str
    join: str
    run_dir: str


def compile_workflow(
    name: str,
    project: str | os.PathLike[str] = ".",
    *,
    store: Store | None = None,
    jobs: int = DEFAULT_JOBS,
    timeout: float | None = None,
) -> CompiledGraph[Progress]:
    """Compile a project's workflow file to a graph that runs its commands with no agent.

    Args:
        name: The NAME of `.pi/workflows/NAME.workflow.json`.
        project: The project's folder.
        store: Where to checkpoint. A run needs one to ask a question or to be continued.
        jobs: The most commands that run at once.
        timeout: The most seconds that each command may take. The default is no limit.

    Returns:
        The graph. Its input is `{"run_dir": ...}`, and its state is a `Progress`.

    Raises:
        WorkflowError: The file is missing or wrong.
        GraphError: `store` or `jobs` is wrong.

    Example:
        ```python
        app = compile_workflow("release", store=open_store("runs.db"))
        result = await app.invoke({"run_dir": "out"}, thread="v2")
        ```
    """
    folder = Path(os.path.realpath(project))
    workflow = load_workflow(folder, name)
    graph = StateGraph(Progress)
    for node in workflow.nodes:
        graph.add_node(node, _FileNode(workflow, node, folder, timeout).run)
    graph.add_edge(START, workflow.entry)
    # A branch that fails lets the others finish: half-done commands are costly to repeat.
    return graph.compile(store=store, max_concurrency=jobs, on_error="finish", types=[Branch])


@dataclass(frozen=True)
class _FileNode:
    """Runs one node of the file."""

    workflow: Workflow
    name: str
    project: Path
    timeout: float | None

    async def run(self, given: Any, rt: Runtime) -> Command[Any]:
        if isinstance(given, Branch):
            await self._run_branch(given, rt)
            return Command(update={"completed": [given.name]}, goto=given.join)
        state = State(self.workflow.name, self.name, tuple(given.completed))
        chosen = await rt.once("command", self._run_and_choose, state, given.run_dir, rt)
        update = {"completed": [self.name]}
        move = await self._move(state, chosen, rt)
        if move is None:
            return Command(update=update)
        branches = [
            Send(move.template, Branch(f"{move.template}:{item}", move.target, given.run_dir), item)
            for item in move.items
        ]
        return Command(update=update, goto=branches or move.target)

    async def _run_branch(self, branch: Branch, rt: Runtime) -> None:
        chosen = await self._run_command(branch.name, branch.run_dir, rt)
        if chosen not in (None, branch.join, {"next": branch.join}):
            raise _unusable(branch.name, f"A branch can only go on to its join, {branch.join!r}.")

    async def _run_and_choose(self, state: State, run_dir: str, rt: Runtime) -> Any:
        """A wrong choice fails in here, so that it is not stored and the command runs again."""
        chosen = await self._run_command(self.name, run_dir, rt)
        if chosen is not None and self.name not in self.workflow.finish:
            try:
                decide(self.workflow, state, chosen)
            except Refusal as refusal:
                raise _unusable(self.name, str(refusal)) from None
        return chosen

    async def _run_command(self, name: str, run_dir: str, rt: Runtime) -> Any:
        """Run the command of this node or of a branch of it. Returns the JSON that it wrote."""
        if not _has_command(self.workflow, self.name):
            return None
        argv, cwd = machine.invocation(self.workflow, name, run_dir=run_dir, cwd=str(self.project))
        lines = _Lines(rt)
        with tempfile.TemporaryDirectory(prefix="stepstream-") as folder:
            result = Path(folder, "result.json")
            ended = await run_process(
                argv,
                self.project / cwd,
                env={RESULT_VARIABLE: str(result)},
                timeout=self.timeout,
                listener=lines.add,
                keep=_QUOTED_BYTES,
            )
            await lines.flush()
            if not ended.ok:
                report = f"The command of {name!r} {ended.verdict}.\ncommand: {shlex.join(argv)}"
                raise CommandError(f"{report}\n{ended.stderr}".rstrip())
            return _read_result(name, result)

    async def _move(self, state: State, chosen: Any, rt: Runtime) -> Move | None:
        """Where to go, or None if the run ends here."""
        workflow, node = self.workflow, self.workflow.nodes[self.name]
        if self.name in workflow.finish:
            return None
        if chosen is not None:
            return decide(workflow, state, chosen)
        targets = machine.targets(workflow, state)
        if FANOUT_TOOL in node.allowed_tools:
            return await self._ask_for_items(state, targets, rt)
        if len(targets) > 1:
            question = f"Which node comes after {self.name}?"
            choices: Any = Literal[targets]
            return Move(await rt.interrupt("next", question, answer=choices))
        if node.next:  # if none of them is open, the guard says what the first waits for
            return decide(workflow, state, (targets or node.next)[0])
        if workflow.finish:
            raise WorkflowError(
                f"The run stopped at {self.name!r}, which leads nowhere and is not a finish node. "
                'Give it a "next", or list it under "finish".'
            )
        return None

    async def _ask_for_items(self, state: State, targets: tuple[str, ...], rt: Runtime) -> Move:
        template = evident_template(self.workflow, self.name)
        join = evident_join(self.workflow, template)
        example = {"items": ["a", "b"], "template": template or "NODE", "join": join or "NODE"}
        question = f"Which items? Answer as in {json.dumps(example, ensure_ascii=False)}"
        question += ", or with only the list." if join else "."
        if targets:
            question += f" Or name the next node: {listed(targets)}."
        problem = ""
        while True:
            try:
                answer = await rt.interrupt("fanout", problem + question)
                return decide(self.workflow, state, answer)
            except Refusal as refusal:
                problem = f"{refusal} "


def _has_command(workflow: Workflow, name: str) -> bool:
    """A node's own runner always runs. The shared one runs where an agent could run it.

    In a file that lets an agent run it nowhere, it can only be meant for every node.
    """
    node = workflow.nodes[name]
    if node.runner is not None or workflow.runner is None:
        return node.runner is not None
    return RUN_NODE_TOOL in node.allowed_tools or not any(
        RUN_NODE_TOOL in other.allowed_tools for other in workflow.nodes.values()
    )


def _read_result(name: str, path: Path) -> Any:
    try:
        written = path.read_bytes().removeprefix(codecs.BOM_UTF8).strip()
        chosen = msgspec.json.decode(written) if written else None
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise _unusable(name, f"{error}.") from None
    return None if chosen == {} else chosen


def _unusable(name: str, problem: str) -> CommandError:
    return CommandError(f"What {name!r} wrote to ${RESULT_VARIABLE} cannot be used. {problem}")


class _Lines:
    """Emits a command's output a line at a time, so that those of parallel commands do not mix."""

    def __init__(self, rt: Runtime) -> None:
        self._rt = rt
        self._unended: dict[str, str] = defaultdict(str)
        self._decoders: dict[str, codecs.IncrementalDecoder] = defaultdict(
            lambda: codecs.getincrementaldecoder("utf-8")(errors="replace")
        )

    async def add(self, stream: str, chunk: bytes) -> None:
        *lines, rest = (self._unended[stream] + self._decoders[stream].decode(chunk)).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], ""
        self._unended[stream] = rest
        for line in lines:
            await self._rt.emit({stream: line.removesuffix("\r")})

    async def flush(self) -> None:
        for stream, decoder in self._decoders.items():
            if rest := self._unended[stream] + decoder.decode(b"", final=True):
                await self._rt.emit({stream: rest})
