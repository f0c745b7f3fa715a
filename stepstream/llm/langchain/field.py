"""LangChain's messages in a state."""

import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from langchain_core import messages as lc

from stepstream.channels.reducers import Reducer
from stepstream.channels.types.hints import describe_value
from stepstream.channels.types.plugins import GENERATED_FIELDS
from stepstream.channels.values.frozen import FrozenList, seal_list
from stepstream.llm.conversation import AddMessages, Remove
from stepstream.llm.langchain.convert import to_langchain
from stepstream.llm.messages import Message, new_id

_REMOVE_ALL = "__remove_all__"  # LangGraph's REMOVE_ALL_MESSAGES

GENERATED_FIELDS[lc.BaseMessage] = "id"


def stored_types() -> list[type]:
    """Every class of LangChain message that exists now, the program's own included."""
    # LangChain imports its modules on first use, and a stored thread may need one before then.
    own = [lc.RemoveMessage, lc.HumanMessage, lc.AIMessage, lc.SystemMessage, lc.ToolMessage]
    return [*dict.fromkeys([*own, lc.ChatMessage, lc.FunctionMessage, *_family(lc.BaseMessage)])]


def _family(cls: type[Any]) -> Iterator[type]:
    yield cls
    for child in cls.__subclasses__():
        yield from _family(child)


class AddLangChainMessages(AddMessages):
    """Appends a message, replaces the one that has its id, or takes a `RemoveMessage`."""

    ready = frozenset({Remove})

    @property
    def types(self) -> tuple[type, ...]:  # type: ignore[override]
        return (Remove, *stored_types())

    def prepare(self, write: Any) -> list[Any]:
        return super().prepare(list(write) if type(write) is FrozenList else write)

    def convert(self, item: Any) -> lc.BaseMessage:
        if isinstance(item, Message):
            return to_langchain(item)
        try:
            [message] = lc.convert_to_messages([item])
        except (NotImplementedError, KeyError):
            raise TypeError(
                "a message must be a LangChain message, a string, a (role, text) pair or a dict "
                f"with a role and content, not {describe_value(item)}."
            ) from None
        message = lc.message_chunk_to_message(message)
        return message if message.id else message.model_copy(update={"id": new_id()})

    def is_result(self, message: Any) -> bool:
        return isinstance(message, lc.ToolMessage)

    def fold(self, old: Any, writes: Sequence[Any]) -> FrozenList:
        edits: list[list[Any]] = []
        for write in writes:
            edits.append([])
            for item in write:
                if not isinstance(item, lc.RemoveMessage):
                    edits[-1].append(item)
                elif item.id != _REMOVE_ALL:
                    edits[-1].append(Remove(str(item.id)))
                else:
                    old, edits = None, [[] for _ in edits]
        sealed = [seal_list(edit, write.traits) for edit, write in zip(edits, writes, strict=True)]
        return super().fold(old, sealed)


LangChainMessages = Annotated[list[lc.BaseMessage], AddLangChainMessages()]
"""A conversation of LangChain messages. `Annotated[LangChainMessages, keep_last(n)]` caps it."""


def reducer_for(function: object) -> Reducer | None:
    """Our reducer in place of LangGraph's `add_messages`, which would need the history copied."""
    theirs = getattr(sys.modules.get("langgraph.graph.message"), "add_messages", None)
    return AddLangChainMessages() if theirs is not None and function is theirs else None
