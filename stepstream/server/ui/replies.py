"""Adds up the usage of a model's replies, and notes why the last one ended."""

from collections.abc import Iterable, Sequence

from stepstream.llm import Message, Usage

# LangChain's messages have each provider's own words.
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "safety": "content_filter",
    "refusal": "content_filter",
    "tool_use": "tool_calls",
}


def finish_reason_of(reply: Message) -> str:
    """Why a reply ended: "stop", "length", "content_filter", "incomplete" and so on."""
    given = (reply.finish_reason or "stop").lower()
    return _FINISH_REASONS.get(given, given)


def token_counts(usage: Usage) -> dict[str, int]:
    """The counts under the names that AG-UI gives them. A part that is zero is left out."""
    parts = {
        "reasoningTokens": usage.reasoning_tokens,
        "cachedInputTokens": usage.cache_read_tokens,
        "cacheWriteInputTokens": usage.cache_write_tokens,
    }
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.total_tokens,
    } | {name: count for name, count in parts.items() if count}


def total_usage(replies: Iterable[Message]) -> Usage | None:
    """The sum of the replies' usage, or None if none has any."""
    usages = [reply.usage for reply in replies if reply.usage is not None]
    return sum(usages, Usage()) if usages else None


def latest_turn(messages: Sequence[Message]) -> Sequence[Message]:
    """The messages that come after the user's last."""
    prompts = (place for place in reversed(range(len(messages))) if messages[place].role == "user")
    return messages[next(prompts, -1) + 1 :]


class Replies:
    """The replies that one run passes by. Each counts once, however often it is written."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self.of_run: list[Message] = []
        self.of_turn: list[Message] = []
        """Those of the run, after those that earlier runs have made since the user's message."""

    def enter(self, messages: Sequence[Message]) -> None:
        """Take the conversation with which a graph of the run begins, or goes on."""
        self.of_turn += filter(self._is_new_reply, latest_turn(messages))
        self._seen.update(message.id for message in messages)

    def add(self, message: Message) -> None:
        """Take a message that has been written to a conversation."""
        if self._is_new_reply(message):
            self._seen.add(message.id)
            self.of_run.append(message)
            self.of_turn.append(message)

    def _is_new_reply(self, message: Message) -> bool:
        return message.role == "assistant" and message.id not in self._seen
