"""Counts the tokens of a conversation, and cuts one down to a number of tokens."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from stepstream.errors import StepstreamError
from stepstream.llm.messages import (
    Message,
    is_langchain_message,
    one_or_many,
    to_message,
    to_messages,
)
from stepstream.llm.tokens.file_sizes import estimate, text_in
from stepstream.llm.tokens.tokenizer import count_text, encoding_for

M = TypeVar("M")

# What OpenAI's chat format adds to the text: the marks and the role around each message or call,
# and the opening of the reply. An image counts as one of 1024 by 1024 pixels does there.
_PER_MESSAGE, _PER_CALL, _PER_REQUEST, _PER_IMAGE = 4, 4, 3, 765


class BudgetError(StepstreamError):
    """A prompt needs more than a `Budget` has left, or more tokens than `fit` was given."""


def count_tokens(messages: Any, *, tools: Iterable[Any] = (), model: str | None = None) -> int:
    """Count the tokens of a text or a request.

    Args:
        messages: A text, or a request's messages in any form that `chat` takes.
        tools: The tools that the request offers.
        model: The model's name, which picks the tokenizer.

    Returns:
        The count. That of a text is exact for OpenAI's models, and an estimate for others.

    Raises:
        StepstreamError: The tokenizer is not installed.
    """
    if isinstance(messages, str) and not tools:
        return count_text(messages, encoding_for(model))
    return PromptSize(messages, tools, model).tokens


def fit(
    messages: Sequence[M], *, tokens: int, tools: Iterable[Any] = (), model: str | None = None
) -> list[M]:
    """Cut a conversation down to a number of tokens.

    A tool call and its results are kept or dropped together.

    Args:
        messages: The conversation, in any form that `chat` takes. It is not changed.
        tokens: The most that the request may count.
        tools: The tools that the request offers, which count too.
        model: The model's name, which picks the tokenizer.

    Returns:
        Every system message, and as many of the newest others as fit, in their order.

    Raises:
        BudgetError: The newest message does not fit. It is never dropped, since a model would then
            answer without having seen the question.

    Example:
        ```python
        reply = await model.chat(fit(state.messages, tokens=8_000))
        ```
    """
    items, encoding = list(one_or_many(messages)), encoding_for(model)
    kept = [place for place, item in enumerate(items) if _is_system(item)]
    room = whole_number(tokens, "fit's tokens")
    room -= PromptSize([items[place] for place in kept], tools, model).tokens
    if room < 0:
        raise _too_small(tokens, "the system messages and tools")
    for age, group in enumerate(_groups_from_the_end(items)):
        for message in group.values():
            room -= _count_message(message, encoding, room)
        if room < 0 and age == 0:
            raise _too_small(tokens, "the newest message as well as the system messages and tools")
        if room < 0:
            break
        kept += group
    return [items[place] for place in sorted(kept)]


def _too_small(tokens: int, what: str) -> BudgetError:
    return BudgetError(f"{tokens:,} tokens cannot hold {what}. Give fit more, or shorten them.")


def _groups_from_the_end(items: Sequence[Any]) -> Iterator[dict[int, Message]]:
    """The shortest runs of messages, by their places, that part no call from its results.

    System messages are left out, and so is a result whose call is gone, which providers refuse.
    """
    group: dict[int, Message] = {}
    results: dict[str | None, list[int]] = {}
    for place in reversed(range(len(items))):
        message = to_message(items[place])
        if message.role == "system":
            continue
        group[place] = message
        if message.role == "tool":
            results.setdefault(message.tool_call_id, []).append(place)
        for call in message.tool_calls:
            results.pop(call.id, None)
        if not results:
            yield group
            group = {}
    if orphans := {place for places in results.values() for place in places}:
        places = sorted(group.keys() - orphans)
        for inner in _groups_from_the_end([group[place] for place in places]):
            yield {places[index]: message for index, message in inner.items()}


class PromptSize:
    """The size of a request. Its text is tokenized only if `tokens` is asked for."""

    def __init__(self, messages: Any, tools: Iterable[Any], model: str | None) -> None:
        self.model = model
        self._encoding = encoding_for(model)
        read = to_messages(messages)
        self._texts = [text for message in read for text in _texts(message)]
        self._texts += map(_tool_text, tools or ())
        self._marks = _PER_REQUEST + sum(map(_marks, read))

    @cached_property
    def tokens(self) -> int:
        return self._marks + sum(count_text(text, self._encoding) for text in self._texts)

    @cached_property
    def at_most(self) -> int:
        """A bound on `tokens`: a token is at least a byte, and a character at most four."""
        return self._marks + sum(len(text) * (1 if text.isascii() else 4) for text in self._texts)

    def tokens_of_reply(self, reply: Message) -> int:
        return sum(count_text(text, self._encoding) for text in (reply.reasoning, *_texts(reply)))


def _texts(message: Message) -> list[str]:
    texts = [message.content, message.name] if message.name else [message.content]
    for call in message.tool_calls:
        texts += (call.name, call.arguments)
    if message.files:
        texts += filter(None, map(text_in, message.files))
    return texts


def _marks(message: Message) -> int:
    """The tokens of `message` besides its text: the chat format's, its images' and its files'."""
    marks = _PER_MESSAGE + _PER_CALL * len(message.tool_calls) + _PER_IMAGE * len(message.images)
    return marks + sum(map(estimate, message.files)) if message.files else marks


def _count_message(message: Message, encoding: str, limit: int) -> int:
    return _marks(message) + sum(count_text(text, encoding, limit) for text in _texts(message))


def _tool_text(tool: Any) -> str:
    if not isinstance(tool, Mapping):
        from stepstream.llm.tools.tool import as_tool

        made = tool if hasattr(tool, "parameters") else as_tool(tool)
        tool = {"name": made.name, "description": made.description, "parameters": made.parameters}
    return json.dumps(tool.get("function", tool), ensure_ascii=False, default=repr)


def _is_system(item: Any) -> bool:
    """Decided without converting `item`, since this is asked of the whole conversation."""
    if isinstance(item, Message):
        return item.role == "system"
    if isinstance(item, Mapping):
        return item.get("role") in ("system", "developer")
    if is_langchain_message(item) and item.type not in ("chat", "ChatMessageChunk"):
        return item.type in ("system", "SystemMessageChunk")
    return to_message(item).role == "system"


def whole_number(value: int, what: str) -> int:
    if type(value) is not int or value < 0:
        raise StepstreamError(f"{what} must be a whole number, 0 or more, not {value!r}.")
    return value
