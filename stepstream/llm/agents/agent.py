"""`agent`: the graph in which a model calls tools until it has an answer.

    START -> model -> one "tool" task for each call -> model -> ... -> END

A task for each call means that each result is stored by itself, so an approval or a crash repeats
no sibling. The barrier merges `Send`s as they were issued, which puts results in call order.
"""

import sys
from collections.abc import Iterable, Mapping
from typing import Any, Optional, TypeVar, overload

from msgspec import Struct, defstruct

from stepstream import StateGraph
from stepstream.control import END, START
from stepstream.engine import is_async
from stepstream.errors import GraphError
from stepstream.extend import Annotation, LocalNames, declared_fields, describe_value, reducer_of
from stepstream.llm.agents.checks import approved_names, as_model, check_wrapper, tools_by_name
from stepstream.llm.agents.model_node import (
    OUTPUT_FIELD,
    SUMMARY_FIELD,
    AroundModel,
    ModelNode,
    System,
)
from stepstream.llm.agents.tool_node import NO_RETRY, AroundTool, ToolNode
from stepstream.llm.conversation import AddMessages, Messages
from stepstream.llm.output import Output
from stepstream.llm.summary import Summarizer, Summary

StateT = TypeVar("StateT")


class AgentState(Struct, kw_only=True):
    """An agent's state. Subclass it to add fields.

    Attributes:
        messages: The conversation, without the system message.
    """

    messages: Messages = []


@overload
def agent(
    model: Any,
    tools: Iterable[Any] = (),
    *,
    system: System = None,
    approve: str | Iterable[str] = (),
    input: type | None = None,
    around_model: AroundModel | None = None,
    around_tool: AroundTool | None = None,
) -> StateGraph[AgentState]: ...
@overload
def agent(
    model: Any,
    tools: Iterable[Any] = (),
    *,
    system: System = None,
    approve: str | Iterable[str] = (),
    input: type | None = None,
    output: Any = None,
    history: Summarizer | None = None,
    around_model: AroundModel | None = None,
    around_tool: AroundTool | None = None,
) -> StateGraph[Any]: ...
@overload
def agent(
    model: Any,
    tools: Iterable[Any] = (),
    *,
    system: System = None,
    approve: str | Iterable[str] = (),
    state: type[StateT],
    input: type | None = None,
    output: Any = None,
    history: Summarizer | None = None,
    around_model: AroundModel | None = None,
    around_tool: AroundTool | None = None,
) -> StateGraph[StateT]: ...
def agent(
    model: Any,
    tools: Iterable[Any] = (),
    *,
    system: System = None,
    approve: str | Iterable[str] = (),
    state: type[Any] | None = None,
    input: type | None = None,
    output: Any = None,
    history: Summarizer | None = None,
    around_model: AroundModel | None = None,
    around_tool: AroundTool | None = None,
) -> StateGraph[Any]:
    """Build a graph in which a model calls tools until it has an answer.

    Args:
        model: A `ChatModel`, such as `Model` or `FakeModel`, or a LangChain chat model.
        tools: Typed functions, `Tool`s or LangChain tools. The calls of one reply run side by
            side, and are never retried.
        system: The system message, or a plain function of the state that gives it. It is sent
            with each request and never stored.
        approve: The names of the tools whose calls wait for a person's answer.
        state: Any state class that has the field `messages: Messages`, and those that `output` and
            `history` write. By default it is `AgentState`, with those added.
        input: A class whose fields are the only ones that callers may write, as in `StateGraph`.
        output: A type that the model's final answer must have. The value goes to the state's
            field `output`, which must also allow None.
        history: What `summarize` gives, to keep each request within a number of tokens. The
            summary goes to the field `history_summary: Summary | None`.
        around_model: An async function of `(call, proceed)` that wraps each `ModelCall`, and
            returns the reply.
        around_tool: An async function of `(call, proceed)` that wraps each `ToolCall`, and
            returns the tool's result.

    Returns:
        A graph with the nodes "model" and "tool", to extend or compile.

    Raises:
        GraphError: An argument is not as described, two tools have one name, or a tool's
            signature cannot be described to a model.

    Example:
        ```python
        def weather(city: str) -> str:
            return f"It is sunny in {city}."

        app = agent(Model("openai/gpt-4o-mini"), [weather]).compile()
        result = await app.invoke({"messages": "How is the weather in Oslo?"})
        print(result.state.messages[-1].content)
        ```
    """
    scope = sys._getframe(1).f_locals
    answer = _output_for(output)
    if not isinstance(history, Summarizer | None):
        raise GraphError(
            f"history takes what summarize(model, tokens=...) gives, not {describe_value(history)}."
        )
    fields = {} if answer is None else {OUTPUT_FIELD: output}
    if history is not None:
        fields[SUMMARY_FIELD] = Summary
    state = _default_state(fields) if state is None else state
    _check_state(state, input, fields, scope)
    _check_system(system)
    check_wrapper("around_model", around_model)
    check_wrapper("around_tool", around_tool)
    by_name = tools_by_name(tools, scope)
    tool_node = ToolNode(by_name, approved_names(approve, by_name), around_tool)
    model_node = ModelNode(
        as_model(model), tuple(by_name.values()), system, around_model, tool_node, answer, history
    )
    graph = StateGraph(state, input=input)
    graph.add_node("model", model_node, goes_to=["tool", END])
    graph.add_node("tool", tool_node, retry=NO_RETRY, on_failure=tool_node.timed_out)
    return graph.add_edge(START, "model").add_edge("tool", "model")


def _output_for(output: Any) -> Output | None:
    try:
        return None if output is None else Output(output)
    except TypeError as error:
        raise GraphError(str(error)) from None


def _default_state(fields: Mapping[str, Any]) -> type[Any]:
    """`AgentState`, with the further `fields` that the agent's options write."""
    if not fields:
        return AgentState
    added = [(name, Optional[hint], None) for name, hint in fields.items()]  # noqa: UP045
    return defstruct("AgentState", added, bases=(AgentState,), kw_only=True)


def _check_state(
    state: type[Any], input: type | None, fields: Mapping[str, Any], scope: LocalNames
) -> None:
    for cls in (state, input):
        Annotation(cls).resolve_fields(scope)  # whose annotations may name the caller's locals
    if type(reducer_of(state, "messages")) is not AddMessages:
        raise GraphError(
            f"An agent's state needs the field `messages: Messages`, which {state.__name__} "
            "lacks. Add it, or subclass AgentState."
        )
    for name, hint in fields.items():
        if name not in declared_fields(state, "state"):
            raise GraphError(
                f"This agent's state needs the field `{name}: {Annotation(hint)} | None = None`, "
                f"which {state.__name__} lacks."
            )


def _check_system(system: object) -> None:
    if not isinstance(system, str | None) and (not callable(system) or is_async(system)):
        raise GraphError("system must be text, or a plain function of the state that gives text.")
