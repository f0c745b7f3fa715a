"""Runs LangGraph's programs on stepstream's stores. It needs the `langgraph` extra.

saver     `Saver`, a checkpointer
entries   turns what LangGraph saves into entries of a thread's log, and back
reading   the saver's reads
encoding  turns LangGraph's values into trees of pieces, and back
copying   `copy_threads`, which brings threads over from another checkpointer
"""

from typing import TYPE_CHECKING

from stepstream.errors import missing_extra
from stepstream.lazy import lazy_exports

try:
    import langgraph.checkpoint.base  # noqa: F401
except ImportError as error:
    raise missing_extra("stepstream.langgraph", "langgraph") from error

if TYPE_CHECKING:
    from stepstream.langgraph.copying import copy_threads
    from stepstream.langgraph.saver import Saver

__all__ = ["Saver", "copy_threads"]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.langgraph.copying": "copy_threads",
            "stepstream.langgraph.saver": "Saver",
        },
    )
