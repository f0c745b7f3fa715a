"""What a function's signature and docstring tell a model, and the way back from its JSON."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from typing import Any

from stepstream import Runtime, get_runtime
from stepstream.errors import GraphError, did_you_mean, missing_extra
from stepstream.extend import (
    Annotation,
    LocalNames,
    describe_value,
    innermost,
    move_definitions,
    signature_of,
)
from stepstream.llm.tools.arguments import Arguments
from stepstream.llm.tools.injected import (
    call_id,
    injected_state,
    marks_call_id,
    marks_injected,
    state_mark,
)

# The entries for parameters, in Google, NumPy and reST style. They move into the schema.
_ENTRIES = re.compile(
    r"""^(?:Args|Arguments|Parameters|Params):[ ]*(?:\n+[ ]+.*)+\n*
      | ^Parameters\n-+(?:\n.+|\n+[ ]+.*)+\n*
      | ^[:@](?:param|type)[ ].*(?:\n[ ]+.*)*\n*""",
    re.MULTILINE | re.VERBOSE,
)


class Parameters:
    """The parameters of a function that serves as a tool."""

    def __init__(self, function: Any, scope: LocalNames) -> None:
        self._function = function
        self._signature = _signature_of(function)
        named, fixed = _without_partials(function)
        self.name: str = getattr(named, "__name__", type(named).__name__)
        self.description, notes = _read_docstring(named)
        self._injected: dict[str, Callable[[], Any]] = {}
        """What gives the value of each parameter that is not the model's to set."""
        self._hints: dict[str, Annotation] = {}
        self.schema: dict[str, Any] = {
            "type": "object",
            "properties": {},
            "required": [],
            "additionalProperties": False,
        }
        for name, parameter in self._signature.parameters.items():
            declared = Annotation.in_function(parameter.annotation, function, scope)
            mark = state_mark(declared.metadata)
            if mark is not None:
                self._injected[name] = partial(injected_state, mark, self.name)
            elif _is_runtime(parameter.annotation, declared):
                self._injected[name] = get_runtime
            elif marks_call_id(declared.metadata):
                self._injected[name] = call_id
            elif name in fixed:
                continue  # what a partial has fixed, a key say, is not the model's
            elif not marks_injected(declared.metadata):
                self._add(parameter, scope, notes.get(name))
            elif parameter.default is Parameter.empty:
                raise GraphError(
                    f"Tool {self.name!r} needs LangGraph to inject {name!r}. Pass that in the "
                    "run's context= and take the Runtime, or fix it with functools.partial."
                )

    def _add(self, parameter: Parameter, scope: LocalNames, note: str | None) -> None:
        name, who = parameter.name, f"Parameter {parameter.name!r} of tool {self.name!r}"
        hint = self._hints[name] = _hint_of(parameter, self._function, scope, who)
        schema = hint.json_schema()
        if schema is None:
            raise GraphError(
                f"{who} is a {hint}, which a model cannot write as JSON. Fix its value "
                "with functools.partial, or pass it in the run's context= and take the Runtime."
            )
        if "$defs" in schema:
            schema = move_definitions(schema, self.schema.setdefault("$defs", {}))
        note = next((item for item in hint.metadata if isinstance(item, str)), note)
        if note:
            schema.setdefault("description", note)
        if parameter.default is Parameter.empty:
            self.schema["required"].append(name)
        elif type(parameter.default) in (str, int, bool):
            schema["default"] = parameter.default
        self.schema["properties"][name] = schema

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Parsed JSON as the types that the function declares. Raises ValueError."""
        arguments = arguments.exact if isinstance(arguments, Arguments) else arguments
        for name in arguments:
            if name not in self._hints:
                raise ValueError(
                    f"there is no parameter {name!r}. {did_you_mean(name, self._hints)}"
                )
        return {name: self._hints[name].from_json(data, name) for name, data in arguments.items()}

    def bind(self, arguments: dict[str, Any]) -> Callable[[], Any]:
        """The call of the function with converted `arguments`, and with what is injected."""
        bound = self._signature.bind_partial()
        bound.arguments.update(arguments, **{name: get() for name, get in self._injected.items()})
        bound.apply_defaults()
        return partial(self._function, *bound.args, **bound.kwargs)


def _signature_of(function: Any) -> inspect.Signature:
    if not callable(function):
        raise GraphError(f"A tool must be a function or a Tool, not {describe_value(function)}.")
    inner = innermost(function)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise GraphError(
            f"Tool {inner.__name__!r} is a generator. Return a result, and stream with `rt.emit`."
        )
    try:
        return signature_of(function)
    except (TypeError, ValueError):
        raise GraphError(f"{function!r} has no signature. Wrap it in a typed function.") from None


def _without_partials(function: Any) -> tuple[Any, set[str]]:
    fixed: set[str] = set()
    while isinstance(function, partial):
        fixed.update(function.keywords)
        function = function.func
    return function, fixed


def _is_runtime(annotation: Any, declared: Annotation) -> bool:
    if declared.hint is Any:  # perhaps text, whose import only a type checker sees
        return str(annotation).rpartition(".")[2] == "Runtime"
    return Runtime in declared.members


def _hint_of(parameter: Parameter, function: Any, scope: LocalNames, who: str) -> Annotation:
    annotation = parameter.annotation
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise GraphError(
            f"{who} takes any number of arguments, which a model cannot be told about. Name each "
            "one, or build a Tool from a schema."
        )
    if annotation is Parameter.empty:
        raise GraphError(f"{who} has no type. Annotate it, as in `{parameter.name}: str`.")
    if type(parameter.default).__module__ == "pydantic.fields":
        raise GraphError(f"{who} has a Field as its default. Write Annotated[type, Field(...)].")
    declared = Annotation.in_function(annotation, function, scope)
    if declared.hint is Any and str(annotation).rpartition(".")[2] != "Any":
        raise GraphError(
            f"{who} has the type {annotation!r}, which cannot be resolved. "
            "Define or import that name before the tool is made."
        )
    return declared


def _read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    """The description, and that of each parameter, in Google, NumPy, reST or Epydoc style."""
    text = inspect.getdoc(function) or inspect.getdoc(innermost(function))
    if not text or text == inspect.getdoc(object.__call__):
        return "", {}
    try:
        from docstring_parser import parse
    except ImportError:
        raise missing_extra("Reading a tool's docstring", "llm") from None
    notes = {param.arg_name: param.description for param in parse(text).params if param.description}
    # Not the parser's own description, which ends at the first section and would lose a warning.
    return (_ENTRIES.sub("", text) if notes else text).strip(), notes
