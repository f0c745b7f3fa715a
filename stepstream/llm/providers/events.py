"""The events of a streamed chat completion, and what each adds to a `Reply`."""

import json
from typing import Any

from msgspec import Struct

from stepstream.llm.messages import Usage
from stepstream.llm.providers.failures import ProviderFailure, cut_short, reported
from stepstream.llm.reply import Reply

# The ways in which OpenRouter, vLLM and DeepSeek say that they gave up.
_FAILED_FINISHES = frozenset({"error", "abort", "insufficient_system_resource"})
_TEXT_KEYS = ("thinking", "text", "summary")


class FunctionDelta(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: FunctionDelta | None = None


class ChoiceDelta(Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[CallDelta] | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    thinking_blocks: list[dict[str, Any]] | None = None


class CompletionChoice(Struct, gc=False):
    delta: ChoiceDelta | None = None
    finish_reason: str | None = None


class TokenCounts(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class CompletionEvent(Struct, gc=False):
    """One event in OpenAI's streaming format, with only the fields that we read."""

    choices: list[CompletionChoice] | None = None
    usage: TokenCounts | None = None
    error: Any = None


class Completion:
    """Feeds the events of one completion to `reply`."""

    def __init__(self, reply: Reply, model_name: str) -> None:
        self._reply = reply
        self._model_name = model_name
        self._blocks: dict[str, list[dict[str, Any]]] = {}
        self._has_reasoning_content = False

    @property
    def is_whole(self) -> bool:
        return self._reply.finish_reason is not None

    async def add(self, event: CompletionEvent) -> None:
        reply = self._reply
        if event.usage is not None:
            usage = event.usage
            reply.usage = Usage(usage.prompt_tokens or 0, usage.completion_tokens or 0)
        if event.error:
            raise reported(event.error)
        if not event.choices:
            return
        choice = event.choices[0]
        if (delta := choice.delta) is not None:
            if delta.reasoning_content or delta.reasoning:
                self._has_reasoning_content = not delta.reasoning
                await reply.reasoning(delta.reasoning_content or delta.reasoning or "")
            if text := delta.content or delta.refusal:
                await reply.text(text)
            if delta.tool_calls:
                await self._add_calls(delta.tool_calls)
            if delta.reasoning_details:
                self._keep("reasoning_details", delta.reasoning_details)
            if delta.thinking_blocks:
                self._keep("thinking_blocks", delta.thinking_blocks)
        if choice.finish_reason:
            if choice.finish_reason in _FAILED_FINISHES:
                raise ProviderFailure("gave up on its reply", choice.finish_reason)
            reply.finish_reason = choice.finish_reason

    def finish(self) -> None:
        """Raise unless the provider has said that the reply is whole."""
        if not self.is_whole:
            raise cut_short()
        kept: dict[str, Any] = self._blocks
        if not kept and self._has_reasoning_content:
            message = self._reply.message()
            if message.tool_calls:  # DeepSeek and its like go on thinking after the results
                kept = {"reasoning_content": message.reasoning}
        if kept:
            self._reply.provider_data = json.dumps({self._model_name: kept})

    async def _add_calls(self, calls: list[CallDelta]) -> None:
        for call in calls:
            function = call.function or FunctionDelta()
            arguments = function.arguments
            text = json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""
            await self._reply.tool_call(call.index, text, id=call.id, name=function.name)

    def _keep(self, field: str, pieces: list[dict[str, Any]]) -> None:
        """Join the pieces of each block of reasoning. A signature ends its block."""
        blocks = self._blocks.setdefault(field, [])
        for piece in pieces:
            last = blocks[-1] if blocks else {}
            key = next((key for key in _TEXT_KEYS if key in last), None)
            is_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
            if key is None or not is_same or last.get("signature"):
                blocks.append(dict(piece))
                continue
            before, more = last[key] or "", piece.get(key) or ""
            is_recap = piece.get("signature") and more == before  # as litellm ends a block
            last.update({name: value for name, value in piece.items() if value})
            last[key] = before if is_recap else before + more
