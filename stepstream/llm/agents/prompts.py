"""Adds to a prompt that may be made of our messages or of LangChain's."""

from collections.abc import Sequence
from typing import Any

from stepstream.llm.messages import Message, is_langchain_message, to_message
from stepstream.llm.tools.results import mended


def answer_open_calls(messages: Sequence[Any]) -> list[Any]:
    """Make a conversation fit to send, though a stopped run has left calls in it unanswered.

    `agent` does this by itself.

    Args:
        messages: The conversation, in our messages or LangChain's. It is not changed.

    Returns:
        The conversation with each call followed by its result, as providers demand. A call that
        has none gets one that says it was cancelled.

    Example:
        ```python
        reply = await model.chat(answer_open_calls(state.messages), tools=tools)
        ```
    """
    read = [to_message(item) for item in messages]
    given = dict(zip(map(id, read), messages, strict=True))
    whole, _ = mended(read)
    return [given[id(m)] if id(m) in given else in_form_of(messages[-1], m) for m in whole]


def in_form_of(other: object, message: Message) -> Any:
    """`message`, as one of LangChain's if `other` is, so that both can be in one prompt."""
    if not is_langchain_message(other):
        return message
    from stepstream.llm.langchain import to_langchain

    return to_langchain(message)
