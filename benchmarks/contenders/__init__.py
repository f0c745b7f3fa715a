"""The libraries under test, a module each.

A module writes the graphs below the way its library's documentation does, with async nodes and
default settings, and leaves out those that the library has no means for. Each function builds its
graph, which is not timed, and returns an async function that runs it once.

    IMPORT                    the code that imports the graph builder
    open_store(database)      an async context manager for a SQLite path or a PostgreSQL URL
    checkpointer(store)       that store, as what a LangGraph program is compiled with
    loop(steps, store)        run(thread): count up, and return the count that each step streamed
    slow_loop(steps, wait, store)
                              run(thread): count up, awaiting `wait()` each step; return the count
    fan_out()                 run(items): double each item in its own task; return the results
    events(parts)             run(): a node emits `range(parts)`; return the sum of what was read
    chat(reply, store)        run(thread, message): add it and `reply(it)`; return all messages
    one_node(work)            run(value): return `await work(value)`, computed by the only node
    tokens(url)               run(): a node calls the model at `url`; return the text of each chunk
    open_memory(path, namespace, items)
                              an async context manager for long-term memory that has these keys and
                              values. It gives `put`, `get` and `search(prefix, where, limit)`

A store commits each step before the next one starts, SQLite with WAL and `synchronous=FULL`.
"""

import sys
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType

from benchmarks.loops import Asyncio, Loop, Trio
from benchmarks.processes import CHECKOUT


@dataclass(frozen=True)
class Contender:
    name: str
    module: str
    package: str
    loop: Loop
    environment: Path | None = None  # For a server that cannot be installed beside the others.

    @property
    def python(self) -> str:
        return str(self.environment / "bin/python") if self.environment else sys.executable

    @property
    def version(self) -> str | None:
        """The installed version, if there is one."""
        folders = self.environment.glob("lib/*/site-packages") if self.environment else sys.path
        for found in metadata.distributions(name=self.package, path=list(map(str, folders))):
            return found.version
        return "(checkout)" if self.name in OURS else None

    @property
    def requirements(self) -> str:
        """The file that says how to install it."""
        return f"benchmarks/requirements{f'-{self.name}' if self.environment else ''}.txt"

    def load_graphs(self) -> ModuleType:
        return import_module(f"{__name__}.{self.module}")


OURS = ("stepstream", "stepstream-trio")

CONTENDERS = {
    contender.name: contender
    for contender in (
        Contender("stepstream", "stepstream", "stepstream", Asyncio()),
        Contender("stepstream-trio", "stepstream", "stepstream", Trio()),
        Contender("langgraph", "langgraph", "langgraph", Asyncio()),
        Contender("burr", "burr", "apache-burr", Asyncio()),
        Contender("pydantic-graph", "pydantic_graph", "pydantic-graph", Asyncio()),
        Contender("agent-framework", "agent_framework", "agent-framework-core", Asyncio()),
        Contender("aegra", "aegra", "aegra-api", Asyncio(), CHECKOUT / ".venv-aegra"),
    )
}
