"""The name under which a class is stored in a log.

That is its import path. One of stepstream's own classes keeps the path that it had when it was
first released, wherever its module has moved since. Old logs then open without a search by bare
name, which would fail for a user who has a class of that name too.
"""

_FIRST_MODULES = {
    "stepstream.control": "stepstream.base.control",
    "stepstream.engine.graph.retry": "stepstream.engine.retry",
    "stepstream.llm.agents.agent": "stepstream.llm.loop",
    "stepstream.llm.agents.approvals": "stepstream.llm.approvals",
    "stepstream.llm.agents.model_node": "stepstream.llm.loop",
    "stepstream.llm.agents.tool_node": "stepstream.llm.calling",
}
"""For each module of ours that has moved, the path that its classes are stored under."""


def stored_name(cls: type) -> str:
    """The name that a log has for `cls`."""
    return f"{_FIRST_MODULES.get(cls.__module__, cls.__module__)}.{cls.__qualname__}"
