"""A LangChain tool as one of ours."""

from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ValidationError

from stepstream.concurrency import AsyncioLoop, bridge, current_loop, to_thread
from stepstream.errors import GraphError
from stepstream.extend import describe_value
from stepstream.llm.langchain.convert import from_langchain
from stepstream.llm.messages import new_id
from stepstream.llm.tools.tool import Tool, ToolError


def as_tool(tool: BaseTool) -> Tool:
    """Wrap a LangChain tool as one of ours. `agent` does this itself.

    Args:
        tool: The LangChain tool, plain or async.

    Returns:
        A `Tool` with the name, description and schema that LangChain would show a model.

    Raises:
        GraphError: `tool` is no LangChain tool, or needs an argument that LangGraph injects.
    """
    if not isinstance(tool, BaseTool):
        raise GraphError(
            f"{describe_value(tool)} is not a LangChain tool. For a chain, use its as_tool()."
        )
    if injected := _injected(tool):
        raise GraphError(
            f"Tool {tool.name!r} needs LangGraph to inject {injected[0]!r}. Write it as a plain "
            "function, which may take stepstream's Runtime."
        )
    function = convert_to_openai_tool(tool)["function"]
    return Tool(
        tool.name, function.get("description", ""), function["parameters"], partial(_run, tool)
    )


def _injected(tool: BaseTool) -> list[str]:
    """The required arguments that neither the model nor LangChain itself supplies."""
    if tool.args_schema is None or isinstance(tool.args_schema, dict):
        return []
    schema: Any = tool.get_input_schema()
    fields = getattr(schema, "model_fields", {})
    return [
        name
        for name, hint in get_all_basemodel_annotations(schema).items()
        if name not in tool.args
        and (name not in fields or fields[name].is_required())
        and not any(map(_marks_call_id, getattr(hint, "__metadata__", ())))
    ]


def _marks_call_id(mark: object) -> bool:
    return mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId)


def _is_async(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun


async def _run(tool: BaseTool, arguments: dict[str, Any]) -> Any:
    # Given a whole call and not only its arguments, a tool says whether it handled an error.
    call = {"type": "tool_call", "id": new_id(), "name": tool.name, "args": arguments}
    loop = current_loop()
    try:
        if not _is_async(tool):
            result = await to_thread(loop, tool.invoke, call)
        elif isinstance(loop, AsyncioLoop):
            result = await tool.ainvoke(call)
        else:
            result = await bridge.run(tool.ainvoke(call))
    except (ToolException, ValidationError) as error:
        raise ToolError(str(error)) from error
    if not isinstance(result, ToolMessage):
        raise GraphError(
            f"Tool {tool.name!r} returned {describe_value(result)}, which only LangGraph can act "
            "on. Write it as a plain function that returns stepstream's Command."
        )
    text = from_langchain(result).content or (str(result.content) if result.content else "")
    if result.status == "error":
        raise ToolError(text)
    return text
