"""OpenTelemetry spans for runs, tasks and model calls: `graph.compile(around=Tracing())`.

A span holds names, counts and outcomes. It never holds a value that a user or a node supplied, and
so no exception's text either, since that often quotes one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from stepstream import Failure, Result, Runtime
from stepstream.errors import missing_extra
from stepstream.extend import ParentCommand, Suspended
from stepstream.llm import ChatModel, Reply, Request, observe_models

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

_task: ContextVar[Runtime | None] = ContextVar("stepstream_traced_task", default=None)


@dataclass(unsafe_hash=True)
class Tracing:
    """An entry for `compile(around=...)` that makes a span for each run, task and model call.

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
        attributes = {
            "stepstream.node": rt.node,
            "stepstream.step": rt.step,
            "stepstream.attempt": rt.attempt,
            "gen_ai.conversation.id": rt.thread,
        }
        with self._span(f"task {rt.node}", attributes) as span, self._watching_models(rt):
            yield
            span.set_attribute("stepstream.outcome", "completed")

    @contextmanager
    def _watching_models(self, rt: Runtime) -> Iterator[None]:
        is_watched = _task.get() is not None  # by a task that this one runs inside
        token = _task.set(rt)
        try:
            with nullcontext() if is_watched else observe_models(self._model_call):
                yield
        finally:
            _task.reset(token)

    @contextmanager
    def _model_call(self, model: ChatModel, request: Request, reply: Reply) -> Iterator[None]:
        attributes = _request_attributes(model, request)
        name = f"chat {attributes['gen_ai.request.model']}"
        with self._span(name, attributes, trace.SpanKind.CLIENT) as span:
            try:
                yield
            finally:  # a failed try may have been billed too
                if reply.usage is not None:
                    span.set_attribute("gen_ai.usage.input_tokens", reply.usage.input_tokens)
                    span.set_attribute("gen_ai.usage.output_tokens", reply.usage.output_tokens)
                if reply.finish_reason is not None:
                    span.set_attribute("gen_ai.response.finish_reasons", [reply.finish_reason])

    @contextmanager
    def _span(
        self, name: str, attributes: dict[str, Any], kind: trace.SpanKind = trace.SpanKind.INTERNAL
    ) -> Iterator[trace.Span]:
        known = {key: value for key, value in attributes.items() if value is not None}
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
    provider, _, name = model.name.partition("/") if "/" in model.name else ("", "", model.name)
    options, rt = {**getattr(model, "options", {}), **request.options}, _task.get()
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) or None,
        "gen_ai.request.model": name,
        "gen_ai.output.type": None if request.output is None else "json",
        "gen_ai.conversation.id": rt and rt.thread,
        **{
            attribute: options[option]
            for option, attribute in _REQUEST_OPTIONS.items()
            if isinstance(options.get(option), int | float)
        },
    }
