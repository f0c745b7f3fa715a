"""A LangChain chat model as one of ours, for `agent`."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from langchain_core import exceptions
from langchain_core.messages import BaseMessage
from langchain_core.messages.ai import AIMessageChunk, add_ai_message_chunks

from stepstream.concurrency import (
    AsyncioLoop,
    Background,
    block_on,
    bridge,
    current_loop,
    stop_all,
    to_thread,
)
from stepstream.engine import is_transient
from stepstream.errors import GraphError, StepstreamError, message_of
from stepstream.extend import describe_value
from stepstream.llm.chat import ChatModel, Request
from stepstream.llm.errors import ContextOverflowError, ModelError, is_retryable_status
from stepstream.llm.langchain import convert
from stepstream.llm.langchain.callbacks import UNWATCHED
from stepstream.llm.providers.requests import function_schema
from stepstream.llm.reply import Reply

Feed = Callable[[BaseMessage], Awaitable[None]]


def as_model(model: Any, *, fallback: Sequence[ChatModel] = ()) -> ChatModel:
    """Wrap a LangChain chat model so that it has `chat`, takes our messages and works under trio.

    `agent` does this itself, so it is needed only for `chat` or a fallback.

    Args:
        model: A LangChain chat model, with or without bound options.
        fallback: The models to try in turn if this one raises a `ModelError`.

    Returns:
        The model as a `ChatModel`.

    Raises:
        GraphError: `model` is something else, such as a chain.

    Example:
        ```python
        model = as_model(ChatOpenAI(model="gpt-4o-mini"))
        reply = await model.chat("Say hello.")
        ```
    """
    if not hasattr(model, "astream") or not hasattr(model, "bind_tools"):
        raise GraphError(
            f"as_model takes a LangChain chat model, not {describe_value(model)}. "
            "Call a chain from a node of your own."
        )
    return _LangChainModel(model, fallback)


class _LangChainModel(ChatModel):
    def __init__(self, model: Any, fallback: Sequence[ChatModel]) -> None:
        self._model = model
        self.fallback = tuple(fallback)
        name = getattr(model, "model_name", None) or getattr(model, "model", None)
        self.name = name if isinstance(name, str) else type(model).__name__

    async def generate(self, request: Request, reply: Reply) -> None:
        read = partial(self._read_reply, self._bound(request), request)
        feed = partial(_feed, reply, request.output is not None)
        is_native = isinstance(current_loop(), AsyncioLoop)
        whole = await (read(feed) if is_native else _from_bridge(read, feed))
        if self._is_cut_short(whole):
            raise ModelError(
                f"The reply of the model {self.name!r} ended with no finish reason, so it was "
                "cut short. If its server never sends one, set require_finish_signal=False."
            )
        reply.usage = convert.usage_of(whole)
        reply.finish_reason = convert.finish_reason_of(whole)
        reply.provider_data = convert.provider_data_of(whole)

    def _is_cut_short(self, reply: BaseMessage) -> bool:
        """`ChatOpenAI` checks this itself only if its server is OpenAI's own."""
        metadata = reply.response_metadata
        return (
            metadata.get("model_provider") == "openai"
            and not (metadata.get("finish_reason") or metadata.get("status"))
            and getattr(self._model, "require_finish_signal", None) is not False
        )

    def _bound(self, request: Request) -> Any:
        # `bind_tools` starts again from the bare model, and would drop what the user has bound.
        model, kept = self._model, getattr(self._model, "kwargs", {})
        if (output := request.output) is not None:
            # A forced tool call is the one form of structured output that all of them have.
            model = model.bind_tools(
                [function_schema(output.name, "", output.schema)], tool_choice="any"
            )
        elif request.tools:
            schemas = [function_schema(t.name, t.description, t.parameters) for t in request.tools]
            model = model.bind_tools(schemas)
        bound = getattr(model, "kwargs", {})
        return model.bind(**{**kept, **bound, **request.options})

    async def _read_reply(self, model: Any, request: Request, feed: Feed) -> BaseMessage:
        """Give `feed` each chunk of the reply, and return the whole."""
        prompt = [convert.to_langchain(message) for message in request.messages]
        chunks: list[Any] = []
        try:
            async with aclosing(model.astream(prompt, {"metadata": {UNWATCHED: True}})) as stream:
                async for chunk in stream:
                    chunks.append(chunk)
                    await feed(chunk)
        except StepstreamError:
            raise
        except Exception as error:
            if (failure := self._failure(error)) is None:
                raise
            raise failure from None  # the provider's own text may quote the key
        is_streamed = isinstance(chunks[0], AIMessageChunk)
        return add_ai_message_chunks(*chunks) if is_streamed else chunks[0]

    def _failure(self, error: Exception) -> ModelError | None:
        """`error` as the `ModelError` that retries and fallbacks act on. None for a bug."""
        text = f"The model {self.name!r} failed: {type(error).__name__}: {message_of(error)}"
        for value in vars(getattr(self._model, "bound", self._model)).values():
            if hasattr(value, "get_secret_value") and value.get_secret_value():
                text = text.replace(value.get_secret_value(), "***")
        status = getattr(error, "status_code", None)
        is_too_long = getattr(error, "code", None) == "context_length_exceeded"
        if is_too_long or isinstance(error, exceptions.ContextOverflowError):
            return ContextOverflowError(text, status=status)
        if not isinstance(status, int):
            is_passing = getattr(error, "is_retryable", False) or is_transient(error)
            return ModelError(text) if is_passing else None
        wait = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
        return ModelError(
            text,
            retryable=is_retryable_status(status),
            retry_after=float(wait) if wait.replace(".", "", 1).isdecimal() else None,
            status=status,
        )


async def _feed(reply: Reply, is_output: bool, chunk: BaseMessage) -> None:
    for delta in convert.deltas_of(chunk):
        if delta.kind == "reasoning":
            await reply.reasoning(delta.text)
        elif delta.kind == ("tool_call" if is_output else "text"):
            await reply.text(delta.text)
        elif not is_output:
            await reply.tool_call(delta.slot, delta.text, id=delta.id, name=delta.name)


async def _from_bridge(read: Callable[[Feed], Any], feed: Feed) -> BaseMessage:
    """Run `read` where LangChain can, on asyncio, and `feed` here, one chunk at a time."""
    loop, is_over = current_loop(), False
    feeding: set[Background] = set()

    async def feed_here(chunk: BaseMessage) -> None:
        if not is_over:
            await feed(chunk)

    async def hand_over(chunk: BaseMessage) -> None:
        if is_over:  # an HTTP client may swallow a cancellation that comes together with data
            raise current_loop().cancelled
        await to_thread(current_loop(), block_on, loop, partial(feed_here, chunk), feeding)

    try:
        whole: BaseMessage = await bridge.run(read(hand_over))
    finally:
        is_over = True
        await stop_all(list(feeding))
    return whole
