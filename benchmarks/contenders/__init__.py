"""The libraries under test, a module each.

A module writes the graphs below the way its library's documentation does, with async nodes and
default settings, and leaves out those that the library has no means for. Each function builds its
graph, which is not timed, and returns an async function that runs it once.

    IMPORT                    the code that imports the graph builder
    open_store(database)      an async context manager for a SQLite path or a PostgreSQL URL
    loop(steps, store)        run(thread): count up, and return the count that each step streamed
    slow_loop(steps, wait, store)
                              run(thread): count up, awaiting `wait()` each step; return the count
    fan_out()                 run(items): double each item in its own task; return the results
    events(parts)             run(): a node emits `range(parts)`; return the sum of what was read
    chat(reply, store)        run(thread, message): add it and `reply(it)`; return all messages
    one_node(work)            run(value): return `await work(value)`, computed by the only node
    tokens(url)               run(): a node calls the model at `url`; return the text of each chunk

A store commits each step before the next one starts, SQLite with WAL and `synchronous=FULL`.
"""

from dataclasses import dataclass
from importlib import import_module, metadata
from types import ModuleType

from benchmarks.loops import Asyncio, Loop, Trio


@dataclass(frozen=True)
class Contender:
    name: str
    module: str
    package: str
    loop: Loop

    @property
    def version(self) -> str | None:
        """The installed version, if there is one."""
        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return "(checkout)" if self.name in OURS else None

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
    )
}
