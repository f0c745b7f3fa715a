"""Runs LangGraph's programs on stepstream's stores. It needs the `langgraph` extra.

saver     `Saver`, a checkpointer
entries   turns what LangGraph saves into entries of a thread's log, and back
reading   the saver's reads
encoding  turns LangGraph's values into trees of pieces, and back
copying   `copy_threads`, which brings threads over from another checkpointer, and `label_thread`
protocol/ LangGraph's server protocol, for our graphs and theirs
memory    `Memory`, a long-term store
hosted    `host`, which runs a whole app as an ordinary run
node      a graph as a node of ours, which `add_node` finds through the type plugin

The last two are built on these:

invocation     runs a graph inside a task of ours
run_saver      a checkpointer that writes through that task's run
inner_tasks    tells our engine of the graph's tasks
shared_fields  what a node takes of our state, and hands back
to_json        LangGraph's values as JSON
"""

from typing import TYPE_CHECKING

from stepstream.errors import missing_extra
from stepstream.lazy import lazy_exports

try:
    import langgraph.checkpoint.base  # noqa: F401
except ImportError as error:
    raise missing_extra("stepstream.langgraph", "langgraph") from error

if TYPE_CHECKING:
    from stepstream.langgraph.copying import copy_threads, label_thread
    from stepstream.langgraph.memory import Memory
    from stepstream.langgraph.saver import Saver

__all__ = ["Memory", "Saver", "copy_threads", "label_thread"]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.langgraph.copying": "copy_threads label_thread",
            "stepstream.langgraph.memory": "Memory",
            "stepstream.langgraph.saver": "Saver",
        },
    )
