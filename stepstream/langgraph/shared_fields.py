"""How a LangGraph graph that is a node takes our state's fields, and what it hands back.

As with a subgraph, a field with a reducer on both sides gets each write, so nothing is there twice.
A conversation gets the difference between how the graph found it and how it left it, which also
tells of what the graph's own reducer has done with removals and ids.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from langchain_core.messages import BaseMessage
from langgraph import types
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, Topic
from langgraph.graph.state import CompiledStateGraph

from stepstream import Overwrite, UpdateError
from stepstream.channels import Reducer, as_one_write, freeze, thaw
from stepstream.extend import declared_fields, describe_value, reducer_of
from stepstream.llm import AddMessages, Message, Remove
from stepstream.llm.langchain import LangChainMessages, from_langchain, to_langchain

_ADD_THEIRS: AddMessages = get_args(LangChainMessages)[1]
_MISSING: Any = object()


class SharedFields:
    """The fields that `graph` shares with the state class `state`."""

    def __init__(self, graph: CompiledStateGraph[Any, Any, Any, Any], state: type) -> None:
        hints, builder = declared_fields(state, "state"), graph.builder
        self._channels = graph.channels
        self._inputs = list(builder.schemas[builder.input_schema])
        self._outputs = [name for name in graph.output_channels if name in hints]
        self._reducers: dict[str, Reducer | None] = {
            name: reducer_of(state, name) for name in hints if name in graph.channels
        }
        self._chats = {n for n, each in self._reducers.items() if isinstance(each, AddMessages)}
        self._with_our_messages = {name for name in self._reducers if _names_message(hints[name])}
        self.needs_writes = not self._chats.issuperset(self._outputs)
        """Whether `update` has any use for the graph's writes."""

    def input_from(self, state: Any, given: Any) -> dict[str, Any]:
        """The graph's starting values: those of `state`, overlaid with a `Send`'s argument."""
        if isinstance(given, str | bytes | int | float | list | set):
            raise UpdateError(
                f"A Send to a graph must give it a dict of fields, not {describe_value(given)}."
            )
        values = {}
        for name in self._inputs:
            value = _field_of(given, name)
            value = _field_of(state, name) if value is _MISSING else value
            if value is _MISSING:
                continue
            if name in self._chats:
                value = _ADD_THEIRS.prepare(thaw(value))
            elif name in self._with_our_messages and isinstance(value, list):
                value = [to_langchain(m) if isinstance(m, Message) else m for m in value]
            values[name] = value
        return values

    def as_writes(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the starting values, as an input that sets each field and reduces none."""
        return {
            name: types.Overwrite(thaw(value)) if self._is_set_whole(name) else thaw(value)
            for name, value in values.items()
        }

    def _is_set_whole(self, name: str) -> bool:
        # A conversation of its own is left to the graph's reducer, which also converts messages.
        is_reduced = isinstance(self._channels.get(name), BinaryOperatorAggregate | DeltaChannel)
        return is_reduced and name in self._reducers and name not in self._chats

    def as_values(self, input: Mapping[str, Any]) -> dict[str, Any]:
        """The starting values that `as_writes` made `input` of."""
        return {name: _bare(_as_ours(write)) for name, write in input.items()}

    def update(
        self,
        start: Mapping[str, Any],
        end: Mapping[str, Any],
        writes: Iterable[tuple[str, Any]],
        for_parent: Any,
    ) -> dict[str, Any]:
        """Our update for a graph that went from `start` to `end` by `writes`.

        `for_parent` is the update of the `Command(graph=PARENT)` that ended it, if one did.
        """
        written, last = defaultdict(list), _as_mapping(for_parent)
        for name, write in writes:
            written[name].append(_as_ours(write))
        made: dict[str, list[Any]] = defaultdict(list)
        for name in self._chats.intersection([*self._outputs, *last]):
            before = start.get(name, [])
            after = _ADD_THEIRS.prepare(end[name]) if name in end.keys() & self._outputs else before
            if name in last:
                write = _as_ours(last.pop(name))
                after = _ADD_THEIRS([] if type(write) is Overwrite else after, _bare(write))
            if edits := _edits(before, after):
                made[name].append(edits)
        for name in self._outputs:
            if name not in self._chats and written[name] and name in end:
                made[name] += self._writes_to(name, start.get(name), end[name], written[name])
        for name, write in last.items():
            made[name].append(_as_ours(write))
        return {name: self._as_one(name, each) for name, each in made.items()}

    def _writes_to(self, name: str, start: Any, end: Any, written: list[Any]) -> list[Any]:
        reducer = self._reducers[name]
        if reducer is None:
            return [end]
        if isinstance(self._channels[name], BinaryOperatorAggregate | DeltaChannel | Topic):
            return written
        return [reducer.write_between(freeze(start), freeze(end))]

    def _as_one(self, name: str, writes: Sequence[Any]) -> Any:
        if name in self._with_our_messages:
            writes = [_with_our_messages(write) for write in writes]
        return as_one_write(list(map(freeze, writes)), self._reducers.get(name))


def _edits(before: Sequence[BaseMessage], after: Sequence[BaseMessage]) -> list[Any]:
    """The write to a conversation that makes `after` of `before`, and names nothing else."""
    places = {message.id: place for place, message in enumerate(before)}
    # A message keeps its place only if all that come before it do. The rest are added anew.
    kept, last = 0, -1
    while kept < len(after) and places.get(after[kept].id, -1) > last:
        kept, last = kept + 1, places[after[kept].id]
    staying = {message.id for message in after[:kept]}
    removals = [Remove(str(id), missing_ok=True) for id in places if id not in staying]
    changed = [message for message in after[:kept] if message != before[places[message.id]]]
    return [*removals, *changed, *after[kept:]]


def _with_our_messages(write: Any) -> Any:
    if not isinstance(write, list):
        return write
    return [from_langchain(item) if isinstance(item, BaseMessage) else item for item in write]


def _names_message(hint: Any) -> bool:
    return hint is Message or any(map(_names_message, get_args(hint)))


def _field_of(state: Any, name: str) -> Any:
    if isinstance(state, Mapping):
        return state.get(name, _MISSING)
    value = getattr(state, name, _MISSING)
    return _MISSING if callable(getattr(type(state), name, None)) else value


def _as_mapping(update: Any) -> dict[str, Any]:
    if update is None or isinstance(update, Mapping | list | tuple):
        return dict(update or {})
    return dict(vars(update))


def _as_ours(write: Any) -> Any:
    if isinstance(write, types.Overwrite):
        return Overwrite(write.value)
    is_spelt_out = isinstance(write, dict) and write.keys() == {"__overwrite__"}
    return Overwrite(write["__overwrite__"]) if is_spelt_out else write


def _bare(write: Any) -> Any:
    return write.value if type(write) is Overwrite else write
