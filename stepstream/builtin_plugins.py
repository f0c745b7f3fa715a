"""The type plugins that come with stepstream.

This table is only text, so reading it imports nothing. It lies outside the core, which therefore
needs to know no library by name. See docs/type-plugins.md.
"""

BUILTIN_PLUGINS = {
    "pydantic": "stepstream.plugins.pydantic:PydanticPlugin",
    "langchain_core.messages.base": "stepstream.llm.langchain.field:LangChainPlugin",
    "langgraph": "stepstream.plugins.langgraph:LangGraphPlugin",
}
"""For each library's module, the plugin that is loaded once the program has imported it."""
