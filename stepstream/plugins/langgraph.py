"""The type plugin that points out LangGraph's classes in a program that is being ported."""

from stepstream.channels.types.plugin import TypePlugin

_SAME_NAME_HERE = frozenset({"Command", "Interrupt", "Overwrite", "Runtime", "Send"})


class LangGraphPlugin(TypePlugin):
    """Names the replacement for a LangGraph class, which may look just like one of ours."""

    def advice(self, cls: type) -> str | None:
        if not str(cls.__module__).startswith("langgraph."):
            return None
        if cls.__name__ in _SAME_NAME_HERE:
            return "from LangGraph: import it from stepstream instead"
        return "from LangGraph: docs/from-langgraph.md says what to use instead"
