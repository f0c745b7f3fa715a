import operator
import subprocess
import sys
from contextlib import contextmanager
from typing import Annotated

import anyio
import msgspec
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.trace import SpanKind, StatusCode

from stepstream import START, Private, Resume, Retry, Send, StateGraph
from stepstream.llm import ChatModel, FakeModel, ModelError, Usage, agent, observe_models
from stepstream.otel import Tracing
from stepstream.runs import Runs


class State(msgspec.Struct):
    said: Annotated[list[str], operator.add] = []
    key: Annotated[str, Private] = "SECRET key"


class Spans(InMemorySpanExporter):
    def __init__(self):
        super().__init__()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self))

    def traced(self, graph, name="g", **options):
        return graph.compile(around=Tracing(name, provider=self.provider), **options)

    def named(self, name):
        return [span for span in self.get_finished_spans() if span.name == name]

    def outcomes(self):
        return [
            (span.name, span.attributes["stepstream.outcome"], span.status.status_code)
            for span in self.get_finished_spans()
        ]

    def paths(self):
        """Each span, as the names from its root down."""
        by_id = {span.context.span_id: span for span in self.get_finished_spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, by_id.values()))


@pytest.fixture
def spans():
    return Spans()


def single(name, node, **options):
    return StateGraph(State).add_node(name, node, **options).add_edge(START, name)


async def test_parents_are_right_across_subgraphs_fan_outs_and_threads(spans):
    model = FakeModel(["one", "two"])

    def blocking(state):
        with spans.provider.get_tracer("mine").start_as_current_span("mine"):
            model.sync.chat("Hello")

    called = single("blocking", blocking).compile()

    async def call(state):
        await called.invoke({})

    graph = StateGraph(State).add_node("child", spans.traced(single("call", call), "inner"))
    graph.add_conditional_edges(START, lambda _: [Send("child", {}), Send("child", {})])
    with spans.provider.get_tracer("mine").start_as_current_span("request"):
        async for _ in spans.traced(graph).stream({}):
            pass
    names = ["request", "invoke_workflow g", "task child", "task call", "task blocking"]
    names += ["mine", "chat fake"]
    paths = [" > ".join(names[:depth]) for depth in range(1, 8)]
    assert spans.paths() == sorted(paths + paths[2:])
    assert len({span.parent.span_id for span in spans.named("task call")}) == 2


async def test_a_run_on_its_own_thread_is_below_the_task_that_made_it(spans, store):
    async def chat(state):
        await FakeModel(["Hi"]).chat("Hello")

    async def call(state):
        await spans.traced(single("chat", chat), "inner", store=store).invoke({}, thread="other")

    await spans.traced(single("call", call), store=store).invoke({}, thread="t")
    assert spans.paths()[-1] == (
        "invoke_workflow g > task call > invoke_workflow inner > task chat > chat fake"
    )
    [span] = spans.named("chat fake")
    assert span.attributes[gen_ai.GEN_AI_CONVERSATION_ID] == "other"


async def test_each_try_of_a_model_follows_the_conventions(spans):
    spare = FakeModel(["Three short words"], name="gemini/flash")
    model = FakeModel([ModelError("down")], name="openai/mini", fallback=[spare])

    async def chat(state):
        await model.chat("Hello there", temperature=0.5, max_tokens=9, user="someone")

    await spans.traced(single("chat", chat)).invoke({})
    [failed], [span] = spans.named("chat mini"), spans.named("chat flash")
    assert failed.attributes["error.type"] == "ModelError"
    assert (span.kind, span.status.status_code) == (SpanKind.CLIENT, StatusCode.UNSET)
    attributes = dict(span.attributes)
    first_chunk = attributes.pop(gen_ai.GEN_AI_RESPONSE_TIME_TO_FIRST_CHUNK)
    assert 0 < first_chunk < 60
    assert gen_ai.GEN_AI_RESPONSE_TIME_TO_FIRST_CHUNK not in failed.attributes
    assert attributes == {
        gen_ai.GEN_AI_OPERATION_NAME: "chat",
        gen_ai.GEN_AI_REQUEST_STREAM: True,
        gen_ai.GEN_AI_PROVIDER_NAME: gen_ai.GenAiProviderNameValues.GCP_GEMINI.value,
        gen_ai.GEN_AI_REQUEST_MODEL: "flash",
        gen_ai.GEN_AI_REQUEST_TEMPERATURE: 0.5,
        gen_ai.GEN_AI_REQUEST_MAX_TOKENS: 9,
        gen_ai.GEN_AI_USAGE_INPUT_TOKENS: 2,
        gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS: 3,
        gen_ai.GEN_AI_RESPONSE_FINISH_REASONS: ("stop",),
    }


async def test_a_models_span_says_who_answered_and_what_it_cost(spans):
    class Told(ChatModel):
        async def generate(self, request, reply):
            reply.server = "https://me:SECRET@models.example/v1?key=SECRET"
            reply.model, reply.response_id = "big-2", "r1"
            reply.usage = Usage(9, 5, 6, 2, 4, cost=0.5)

    await spans.traced(agent(Told())).invoke({"messages": "Hi"})
    [span] = spans.named("chat model")
    expected = {
        "server.address": "models.example",
        "server.port": 443,
        gen_ai.GEN_AI_RESPONSE_MODEL: "big-2",
        gen_ai.GEN_AI_RESPONSE_ID: "r1",
        gen_ai.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 6,
        "gen_ai.usage.cache_write.input_tokens": 2,
        gen_ai.GEN_AI_USAGE_REASONING_OUTPUT_TOKENS: 4,
        "stepstream.cost": 0.5,
    }
    assert dict(span.attributes).items() >= expected.items()
    assert "SECRET" not in span.to_json()


async def test_each_call_of_a_tool_has_a_span(spans):
    def divide(by: int) -> float:
        """Divide one."""
        return 1 / by

    calls = [
        FakeModel.call("divide", by=1),
        FakeModel.call("divide", by=0),
        FakeModel.call("SECRET"),
    ]
    app = spans.traced(agent(FakeModel([calls, "Done."]), [divide]))
    asked = (await app.invoke({"messages": "Go."})).state.messages[1].tool_calls
    errors = {
        span.attributes[gen_ai.GEN_AI_TOOL_CALL_ID]: span.attributes.get("error.type")
        for span in spans.get_finished_spans()
        if span.attributes.get(gen_ai.GEN_AI_TOOL_NAME) == "divide"
    }
    assert errors == {asked[0].id: None, asked[1].id: "ZeroDivisionError"}
    assert "invoke_workflow g > task tool > execute_tool divide" in spans.paths()
    assert not any("SECRET" in span.to_json() for span in spans.get_finished_spans())


async def test_an_observer_around_every_node_sees_a_subgraphs_call_once():
    seen = []

    @contextmanager
    def observer(model, request, reply):
        seen.append(model.name)
        yield

    async def chat(state):
        await FakeModel(["Hi"]).chat("Hello")

    graph = single("child", single("chat", chat).compile())
    await graph.compile(around=lambda rt: observe_models(observer)).invoke({})
    assert seen == ["fake"]


@pytest.mark.parametrize("in_group", [False, True])
async def test_an_interrupt_is_no_error(spans, store, in_group):
    async def ask_now(rt):
        await rt.interrupt("ok")

    async def ask(state, rt):
        if not in_group:
            return await ask_now(rt)
        async with anyio.create_task_group() as group:
            group.start_soon(ask_now, rt)
        return None

    app = spans.traced(single("ask", ask), store=store)
    result = await app.invoke({}, thread="t")
    await app.invoke(Resume({result.interrupts[0].id: True}), thread="t")
    assert spans.outcomes() == [
        ("task ask", "interrupted", StatusCode.UNSET),
        ("invoke_workflow g", "waiting", StatusCode.UNSET),
        ("task ask", "completed", StatusCode.UNSET),
        ("invoke_workflow g", "completed", StatusCode.UNSET),
    ]


async def test_failures_are_marked_and_no_value_leaks(spans):
    async def leak(state):
        await FakeModel(["SECRET reply"]).chat("SECRET prompt", stop=["SECRET"])
        raise ConnectionError(state.key)

    child = single("leak", leak, retry=Retry(attempts=2, delay=0)).compile()
    graph = StateGraph(State).add_node("child", child)
    graph.add_conditional_edges(START, lambda state: Send("child", {}, key=state.said[0]))
    with pytest.raises(ConnectionError):
        await spans.traced(graph).invoke({"said": ["SECRET"]}, context="SECRET")
    assert [span.attributes["stepstream.attempt"] for span in spans.named("task leak")] == [1, 2]
    for span in spans.named("task leak") + spans.named("invoke_workflow g"):
        assert span.status.status_code == StatusCode.ERROR
        assert span.attributes["error.type"] == "ConnectionError"
    assert not any("SECRET" in span.to_json() for span in spans.get_finished_spans())


async def test_a_served_run_is_traced_and_its_cancel_is_no_error(spans, store):
    started = anyio.Event()

    async def idle(state):
        started.set()
        await anyio.sleep_forever()

    async with Runs({"g": spans.traced(single("idle", idle))}, store) as runs:
        run = await runs.start("g", {})
        await started.wait()
        await runs.cancel(run.run)
    assert spans.paths() == ["invoke_workflow g", "invoke_workflow g > task idle"]
    assert {outcome[1:] for outcome in spans.outcomes()} == {("cancelled", StatusCode.UNSET)}
    [span] = spans.named("invoke_workflow g")
    assert span.attributes[gen_ai.GEN_AI_CONVERSATION_ID] == run.thread
    assert span.attributes[gen_ai.GEN_AI_WORKFLOW_NAME] == "g"


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['opentelemetry'] = None; import stepstream.otel"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Tracing needs the 'otel' extra" in done.stderr
