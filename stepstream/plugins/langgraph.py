"""The type plugin for LangGraph's classes in a program that is being ported."""

import sys
from importlib import import_module
from typing import Any

from stepstream.channels.types.plugin import TypePlugin
from stepstream.engine.graph.foreign_graph import ForeignGraph

_SAME_NAME_HERE = frozenset({"Command", "Interrupt", "Overwrite", "Runtime", "Send"})


class LangGraphPlugin(TypePlugin):
    """Makes nodes of LangGraph's graphs, and names the replacements for its other classes."""

    def adapt(self, value: Any, cls: type) -> Any:
        graphs = sys.modules.get("langgraph.graph.state")
        if cls is not ForeignGraph or graphs is None:
            return None
        if not isinstance(value, graphs.StateGraph | graphs.Pregel):
            return None
        # That package is built on the engine, so it is found by name, as this plugin itself is.
        return import_module("stepstream.langgraph.node").LangGraphNode(value)

    def advice(self, cls: type) -> str | None:
        if not str(cls.__module__).startswith("langgraph."):
            return None
        if cls.__name__ in _SAME_NAME_HERE:
            return "from LangGraph: import it from stepstream instead"
        return "from LangGraph: docs/from-langgraph.md says what to use instead"
