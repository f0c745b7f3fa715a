"""Digests a folder of Python files, by default the standard library. No key, no network.

    stepstream run examples/digest.py:graph --store demo.db --no-state
    stepstream run examples/digest.py:graph --input '{"folder": "src", "skip": []}'

`Send` starts a subgraph for each file, progress comes as custom parts, and the summary streams as
a message. With a store, a run that is killed continues without redoing the files it had finished.
"""

import ast
import operator
import os
import sysconfig
import warnings
from collections import Counter
from pathlib import Path
from typing import Annotated

import anyio
from msgspec import Struct

from stepstream import START, MessageChunk, Overwrite, Runtime, Send, StateGraph

SECONDS_PER_WORD = 0.02  # the summary is ready at once, and is paced so that it can be read


class FileDigest(Struct, frozen=True):
    path: str
    lines: int = 0
    classes: int = 0
    functions: int = 0
    documented: int = 0
    imports: tuple[str, ...] = ()
    problem: str | None = None


class FileState(Struct):
    root: str = ""
    path: str = ""
    digest: FileDigest | None = None
    files: Annotated[list[FileDigest], operator.add] = []


class State(Struct):
    folder: str = sysconfig.get_path("stdlib")
    skip: tuple[str, ...] = ("site-packages", "test", "tests", "idle_test")
    paths: list[str] = []
    files: Annotated[list[FileDigest], operator.add] = []
    summary: str = ""


# The subgraph for one file.


async def parse(state: FileState) -> dict:
    try:
        # As bytes, so that Python itself honours a byte-order mark or a coding line.
        source = await anyio.Path(state.root, state.path).read_bytes()
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return {"digest": FileDigest(state.path, problem=f"{type(error).__name__}: {error}")}
    return {"digest": measure(state.path, len(source.splitlines()), tree)}


def measure(path: str, lines: int, tree: ast.Module) -> FileDigest:
    classes = functions = documented = 0
    imports = set()
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef():
                classes += 1
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                functions += 1
                documented += ast.get_docstring(node, clean=False) is not None
            case ast.Import(names):
                imports.update(alias.name.partition(".")[0] for alias in names)
            case ast.ImportFrom(str(module), level=0):
                imports.add(module.partition(".")[0])
    return FileDigest(path, lines, classes, functions, documented, tuple(sorted(imports)))


async def report(state: FileState, rt: Runtime) -> dict:
    digest = state.digest
    outcome = {"problem": digest.problem} if digest.problem else {"lines": digest.lines}
    await rt.emit({"file": digest.path, **outcome})
    return {"files": [digest]}


one_file = StateGraph(FileState)
one_file.add_node(parse).add_node(report)
one_file.add_edge(START, "parse").add_edge("parse", "report")


# The graph for the folder.


def scan(state: State) -> dict:
    root = Path(state.folder).expanduser().resolve()
    if not root.is_dir():
        raise NotADirectoryError(f"{state.folder} is not a folder.")
    paths = []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in state.skip and name[0] != "."]
        found = (Path(folder, name) for name in names if name.endswith(".py"))
        paths += (path.relative_to(root).as_posix() for path in found if path.is_file())
    return {"folder": str(root), "paths": sorted(paths), "files": Overwrite([])}


def each_file(state: State) -> list[Send] | str:
    sends = [Send("digest", {"root": state.folder, "path": path}, key=path) for path in state.paths]
    return sends or "summarize"


async def summarize(state: State, rt: Runtime) -> dict:
    summary = "\n".join(findings(state.files))
    for index, word in enumerate(summary.split(" ")):
        await rt.emit(MessageChunk(rt.task_id, f" {word}" if index else word))
        await anyio.sleep(SECONDS_PER_WORD)
    await rt.emit(MessageChunk(rt.task_id, kind="end"))
    return {"summary": summary}


def findings(files: list[FileDigest]) -> list[str]:
    parsed = [file for file in files if file.problem is None]
    lines, classes, functions, documented = (
        sum(getattr(file, name) for file in parsed)
        for name in ("lines", "classes", "functions", "documented")
    )
    longest = Counter({file.path: file.lines for file in parsed})
    imported = Counter(name for file in parsed for name in file.imports)
    broken = [file.path for file in files if file.problem is not None]
    found = [
        f"Read {len(parsed):,} Python files, with {lines:,} lines, {classes:,} classes "
        f"and {functions:,} functions."
    ]
    if functions:
        found.append(f"{documented / functions:.0%} of the functions have a docstring.")
    if longest:
        found.append(f"The longest files are {top(longest, 'lines')}.")
    if imported:
        found.append(f"The most imported modules are {top(imported, 'files')}.")
    if broken:
        found.append(f"{len(broken):,} more could not be parsed, such as {broken[0]}.")
    return found


def top(counts: Counter[str], unit: str) -> str:
    return ", ".join(f"{name} ({count:,} {unit})" for name, count in counts.most_common(3))


builder = StateGraph(State)
builder.add_node(scan).add_node("digest", one_file.compile()).add_node(summarize)
builder.add_edge(START, "scan")
builder.add_conditional_edges("scan", each_file, ["digest", "summarize"])
builder.add_edge("digest", "summarize")
graph = builder.compile(max_concurrency=4)  # parsing holds the GIL, so more would gain nothing
