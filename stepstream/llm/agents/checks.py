"""Checks the arguments that `agent`, `tool_node` and `summarize` share."""

from collections.abc import Iterable, Mapping
from typing import Any

from stepstream.engine import is_async
from stepstream.errors import GraphError, did_you_mean
from stepstream.extend import LocalNames, adapted, describe_value
from stepstream.llm.chat import ChatModel
from stepstream.llm.tools.tool import Tool, is_from_langchain, to_tool


def as_model(model: Any) -> ChatModel:
    """One of our models as it is, or a LangChain chat model as one of ours."""
    if isinstance(model, ChatModel):
        return model
    ours = adapted(model, ChatModel)  # type: ignore[type-abstract]
    if ours is not None:
        return ours
    example = f"Model({model!r})" if isinstance(model, str) else "Model('openai/gpt-4o-mini')"
    raise GraphError(f"This needs a model such as {example}, not {describe_value(model)}.")


def tools_by_name(tools: Iterable[Any], scope: LocalNames) -> dict[str, Tool]:
    """Each of `tools` as a `Tool`. `scope` has the local names that their annotations may use."""
    if isinstance(tools, str) or not isinstance(tools, Iterable) or is_from_langchain(tools):
        raise GraphError(f"tools takes a list of tools, not {describe_value(tools)}.")
    by_name: dict[str, Tool] = {}
    for given in tools:
        tool = to_tool(given, scope)
        if tool.name in by_name:
            raise GraphError(
                f"Two tools are named {tool.name!r}. Rename one with as_tool(function, name=...)."
            )
        by_name[tool.name] = tool
    return by_name


def approved_names(approve: str | Iterable[str], tools: Mapping[str, Tool]) -> frozenset[str]:
    """The names in `approve=`. A misspelt one is an error, or its tool would run unasked."""
    names = (
        list(approve) if isinstance(approve, Iterable) and type(approve) is not str else [approve]
    )
    for name in names:
        if not isinstance(name, str):
            raise GraphError(f"approve takes the names of tools, not {describe_value(name)}.")
        if name not in tools:
            raise GraphError(
                f"approve names {name!r}, which is not one of the tools. "
                + did_you_mean(name, tools)
            )
    return frozenset(map(str, names))


def check_wrapper(name: str, wrapper: Any) -> None:
    """Refuse a value of the option `name` that cannot wrap a call."""
    if wrapper is not None and not (callable(wrapper) and is_async(wrapper)):
        raise GraphError(f"{name} must be an async function of (call, proceed).")
