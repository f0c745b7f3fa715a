"""The plugins that come with stepstream.

These tables are only text, so reading them imports nothing. They lie outside the core, which
therefore needs to know no library by name. See docs/type-plugins.md.
"""

BUILTIN_PLUGINS = {
    "pydantic": "stepstream.plugins.pydantic:PydanticPlugin",
    "langchain_core.messages.base": "stepstream.llm.langchain.field:LangChainPlugin",
    "langchain_core.callbacks.base": "stepstream.llm.langchain.run_config:RunConfigPlugin",
    "langgraph": "stepstream.plugins.langgraph:LangGraphPlugin",
    "numpy": "stepstream.plugins.numpy:NumpyPlugin",
    "pandas": "stepstream.plugins.pandas:PandasPlugin",
    "pytz": "stepstream.plugins.zones:PytzPlugin",
    "dateutil": "stepstream.plugins.zones:DateutilPlugin",
}
"""For each library's module, the plugin that is loaded once the program has imported it."""

WORKER_CLEANUPS = {"django.db": "stepstream.plugins.django:close_connections"}
"""For each library's module, what a worker thread calls after each of the user's functions."""
