"""OpenTelemetry spans for runs, tasks, models and tools: `graph.compile(around=Tracing())`.

A span holds names, counts and outcomes. It never holds a value that a user or a node supplied, and
so no exception's text either, since that often quotes one.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from stepstream import Failure, Result, Runtime
from stepstream.errors import missing_extra
from stepstream.extend import ParentCommand, Suspended, current_task
from stepstream.llm import ChatModel, Reply, Request, ToolCall, observe_models, tool_observers

try:
    from opentelemetry import trace
except ImportError:
    raise missing_extra("Tracing", "otel") from None

# The conventions' names for the providers that litellm spells otherwise.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
_REQUEST_OPTIONS = {
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "max_completion_tokens": "gen_ai.request.max_tokens",
    "max_tokens": "gen_ai.request.max_tokens",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "seed": "gen_ai.request.seed",
    "temperature": "gen_ai.request.temperature",
    "top_k": "gen_ai.request.top_k",
    "top_p": "gen_ai.request.top_p",
}

_is_watched: ContextVar[bool] = ContextVar("stepstream_traced_task", default=False)


@dataclass(unsafe_hash=True)
class Tracing:
    """An entry for `compile(around=...)` that makes a span for each run, task, model and tool.

    Entries with the same provider are equal. So a traced graph inside another gets one span for
    each task, and not two.

    Attributes:
        name: The graph's name in the spans of its runs.
        provider: The tracer provider. By default it is OpenTelemetry's global one.

    Example:
        ```python
        app = graph.compile(around=Tracing("support"))
        ```
    """

    name: str | None = field(default=None, compare=False)
    provider: trace.TracerProvider | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._tracer = trace.get_tracer("stepstream", tracer_provider=self.provider)

    @contextmanager
    def around_run(self, thread: str | None, result: Callable[[], Result[Any]]) -> Iterator[None]:
        """Keep a span open for the whole of a run. The engine calls this.

        Args:
            thread: The id of the run's thread, if it has one.
            result: Gives the run's result, once the block has ended without an error.

        Yields:
            Nothing. The run takes place inside the block.
        """
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": self.name,
            "gen_ai.conversation.id": thread,
        }
        with self._span(f"invoke_workflow {self.name or ''}".rstrip(), attributes) as span:
            yield
            span.set_attribute("stepstream.outcome", result().status)

    @contextmanager
    def __call__(self, rt: Runtime) -> Iterator[None]:
        """Keep a span open for one attempt of a task. The engine calls this.

        Args:
            rt: The attempt's runtime.

        Yields:
            Nothing. The node runs inside the block.
        """
        where = current_task() or rt  # what is read from `rt` narrows a cached node's hits
        attributes = {
            "stepstream.node": rt.node,
            "stepstream.step": where.step,
            "stepstream.attempt": where.attempt,
            "gen_ai.conversation.id": _current_thread(),
        }
        with self._span(f"task {rt.node}", attributes) as span, self._watching_calls():
            yield
            span.set_attribute("stepstream.outcome", "completed")

    @contextmanager
    def _watching_calls(self) -> Iterator[None]:
        is_watched = _is_watched.get()  # by a task that this one runs inside
        token = _is_watched.set(True)
        try:
            with ExitStack() as stack:
                if not is_watched:
                    stack.enter_context(observe_models(self._model_call))
                    stack.enter_context(tool_observers.adding(self._tool_call))
                yield
        finally:
            _is_watched.reset(token)

    @contextmanager
    def _model_call(self, model: ChatModel, request: Request, reply: Reply) -> Iterator[None]:
        attributes = _request_attributes(model, request)
        name = f"chat {attributes['gen_ai.request.model']}"
        with self._span(name, attributes, trace.SpanKind.CLIENT) as span:
            started = time.perf_counter()
            try:
                yield
            finally:  # a failed try may have been billed too
                attributes = _reply_attributes(reply, started) | _server_attributes(reply.server)
                for key, value in _known(attributes).items():
                    span.set_attribute(key, value)

    def _tool_call(self, call: ToolCall) -> AbstractContextManager[trace.Span]:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
            "gen_ai.conversation.id": _current_thread(),
        }
        return self._span(f"execute_tool {call.name}", attributes)

    @contextmanager
    def _span(
        self, name: str, attributes: dict[str, Any], kind: trace.SpanKind = trace.SpanKind.INTERNAL
    ) -> Iterator[trace.Span]:
        known = _known(attributes)
        with self._tracer.start_as_current_span(
            name, kind=kind, attributes=known, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except BaseException as error:
                outcome = _outcome_of(error)
                span.set_attribute("stepstream.outcome", outcome)
                if outcome == "failed":
                    span.set_attribute("error.type", Failure.of(error, None).kind)
                    span.set_status(trace.StatusCode.ERROR)
                raise


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value is not None}


def _outcome_of(error: BaseException) -> str:
    if isinstance(error, Exception):
        return "failed"
    if isinstance(error, BaseExceptionGroup):  # from a task group of the node's own
        outcomes = set(map(_outcome_of, error.exceptions))
        return "failed" if "failed" in outcomes else max(outcomes)
    if isinstance(error, ParentCommand):
        return "completed"
    return "interrupted" if isinstance(error, Suspended) else "cancelled"


def _request_attributes(model: ChatModel, request: Request) -> dict[str, Any]:
    full_name = model.qualified_name
    provider, _, name = full_name.partition("/") if "/" in full_name else ("", "", full_name)
    options = {**getattr(model, "options", {}), **request.options}
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) or None,
        "gen_ai.request.model": name,
        "gen_ai.request.stream": True,
        "gen_ai.output.type": None if request.output is None else "json",
        "gen_ai.conversation.id": _current_thread(),
        **{
            attribute: options[option]
            for option, attribute in _REQUEST_OPTIONS.items()
            if isinstance(options.get(option), int | float)
        },
    }


def _reply_attributes(reply: Reply, started: float) -> dict[str, Any]:
    usage, first = reply.usage, reply.first_chunk_at
    attributes: dict[str, Any] = {
        "gen_ai.response.id": reply.response_id,
        "gen_ai.response.model": reply.model or (usage and usage.model),
        "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
        "gen_ai.response.time_to_first_chunk": None if first is None else first - started,
    }
    if usage is None:
        return attributes
    return attributes | {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        # A 0 here may only mean that the provider does not say.
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.audio.input_tokens": usage.audio_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "stepstream.cost": usage.cost,
    }


def _server_attributes(url: str | None) -> dict[str, Any]:
    """Only the host and the port, since the rest of a URL may hold a key."""
    with suppress(ValueError):  # a URL that is not valid has failed the call already
        address = urlsplit(url or "")
        port = address.port or {"http": 80, "https": 443}.get(address.scheme)
        return {"server.address": address.hostname, "server.port": port}
    return {}


def _current_thread() -> str | None:
    """`rt.thread` would count as a read, and so keep every node from being cached."""
    task = current_task()
    return None if task is None else task.thread
