"""What LangGraph's `ToolNode` does for a LangChain tool: it fills in the arguments that are hidden
from the model, and lets the tool return a `Command`.
"""

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool
from langchain_core.tools.base import get_all_basemodel_annotations
from pydantic import ValidationError

from stepstream.control import Command
from stepstream.errors import GraphError
from stepstream.llm.tools.injected import InjectedState, marks_call_id, state_mark
from stepstream.llm.tools.tool import ToolError


class HiddenArguments:
    """The arguments of `tool` that are not among those `shown` to the model.

    Attributes:
        states: The mark of each one that takes the state.

    Raises:
        GraphError: One is required, and only LangGraph could supply it.
    """

    def __init__(self, tool: BaseTool, shown: Collection[str]) -> None:
        self._tool = tool.name
        self._names: set[str] = set()
        self.states: dict[str, InjectedState] = {}
        if tool.args_schema is None or isinstance(tool.args_schema, dict):
            return
        schema: Any = tool.get_input_schema()
        fields = getattr(schema, "model_fields", {})
        for name, hint in get_all_basemodel_annotations(schema).items():
            metadata = getattr(hint, "__metadata__", ())
            mark = state_mark(metadata)
            if mark is not None:
                self.states[name] = mark
            elif name in shown or name in tool.args:
                continue
            elif not marks_call_id(metadata) and (name not in fields or fields[name].is_required()):
                raise GraphError(
                    f"Tool {tool.name!r} needs LangGraph to inject {name!r}. Write it as a plain "
                    "function, which may take stepstream's Runtime."
                )
            self._names.add(name)

    def left_out_of(self, schema: dict[str, Any]) -> dict[str, Any]:
        """The JSON Schema of the arguments, without any that LangChain did not know to hide."""
        if self._names.isdisjoint(schema.get("properties", ())):
            return schema
        properties = {k: v for k, v in schema["properties"].items() if k not in self._names}
        required = [name for name in schema.get("required", ()) if name not in self._names]
        return schema | {"properties": properties, "required": required}

    def refuse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A tool's `convert`. LangChain itself would take a hidden argument from the model."""
        for name in self._names & arguments.keys():
            raise ValueError(f"there is no parameter {name!r}")
        return dict(arguments)

    def error_for(self, error: ValidationError) -> Exception:
        """What to raise for a refused call. Pydantic's text would show the model the state."""
        if not self.states:
            return ToolError(str(error))
        faults = []
        for fault in error.errors():
            place = ".".join(map(str, fault["loc"]))
            if fault["loc"] and fault["loc"][0] in self.states:
                return GraphError(
                    f"The state does not fit the type that tool {self._tool!r} declares for it: "
                    f"{place}: {fault['msg']}."
                )
            faults.append(f"{place}: {fault['msg']}" if place else fault["msg"])
        return ToolError(f"Bad arguments for {self._tool}: {'; '.join(faults)}")


class ReturnedCommand(ToolOutputMixin):
    """Carries our `Command` out of a LangChain tool, which makes text of what it does not know."""

    def __init__(self, command: Command[str]) -> None:
        self.command = command


def keeping_commands(tool: BaseTool) -> BaseTool:
    """A stand-in for `tool` that gives a `ReturnedCommand` where `tool` returns a `Command`."""

    def carried(returned: Any) -> Any:
        return ReturnedCommand(returned) if type(returned) is Command else returned

    @wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        return carried(tool._run(*args, **kwargs))

    @wraps(tool._arun)
    async def run_async(*args: Any, **kwargs: Any) -> Any:
        return carried(await tool._arun(*args, **kwargs))

    methods: dict[str, Callable[..., Any]] = {"_run": run, "_arun": run_async}
    return tool.model_copy(update=methods)
