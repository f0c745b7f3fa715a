"""stepstream, on default settings but for the limit on steps."""

from contextlib import contextmanager

from stepstream import (
    END as END,
    START as START,
    Command as Command,
    Resume,
    Retry,
    Send as Send,
    StateGraph as StateGraph,
    get_runtime,
    open_store,
)
from stepstream.checkpoint import replicate as replicate

COUNTER = "benchmarks.wide.programs.counter:graph"
TAKES_STRUCTS = True
RETRY_AT_ONCE = {"retry": Retry(attempts=2, delay=0)}


def router(function):
    return function


def build(graph, store=None):
    return graph.compile(store=store, max_steps=1_000_000)


async def invoke(app, update, thread=None):
    return (await app.invoke(update, thread=thread)).state


async def stream(app, update, modes, thread=None):
    parts = app.stream(update, modes=modes, thread=thread)
    return [(part.type, part.data) async for part in parts]


def invoke_blocking(app, update, thread=None):
    return app.sync.invoke(update, thread=thread).state


def stream_blocking(app, update, modes):
    return [(part.type, part.data) for part in app.sync.stream(update, modes=modes)]


@contextmanager
def blocking_store(path):
    yield open_store(path)  # A blocking program leaves it open until it exits.


def emitter(items):
    async def emit(state):
        rt = get_runtime()
        for item in items:
            await rt.emit(item)

    return emit


def plain_emitter(items):
    def emit(state):
        rt = get_runtime()
        for item in items:
            rt.sync.emit(item)

    return emit


def speaker(words):
    """A node that calls a scripted model, which streams `words`."""
    from stepstream.llm import FakeModel

    model, text = FakeModel([]), "".join(words)

    async def speak(state):
        model.replies.append(text)
        await model.chat("hi")

    return speak


def text_of(chunk):
    return chunk.text


def agent(tool, arguments, answer):
    """A graph whose scripted model calls `tool` with each of `arguments` in turn, then answers."""
    from stepstream.llm import FakeModel, agent

    calls = [FakeModel.call(tool.__name__, **each) for each in arguments]
    return agent(FakeModel([*calls, answer]), [tool])


def messages_of(state):
    return state.messages


def messages_field():
    from stepstream.llm import Messages

    return Messages


def langchain_messages_field():
    from stepstream.llm.langchain import LangChainMessages

    return LangChainMessages


def own_message(role, text):
    from stepstream.llm import Message

    return Message(role, text)


async def ask(question):
    return await get_runtime().interrupt("question", question)


async def run_to_question(app, update, thread):
    [question] = (await app.invoke(update, thread=thread)).interrupts
    return question


async def answer(app, question, value, thread):
    return await invoke(app, Resume({question.id: value}), thread)


async def get_state(app, thread):
    return (await app.get_state(thread)).state


async def history(app, thread):
    """Each checkpoint's state, and what `fork` takes to branch from it. The newest is first."""
    return [(past.state, past.checkpoint_id) async for past in app.history(thread)]


async def fork(app, thread, at):
    """The state of a new branch."""
    return (await app.fork(thread, at=at)).state


def run_command(update, store, loop):
    stored = ["--store", store] if store else []
    return ["stepstream.cli", "run", COUNTER, "--input", update, "--json", "--loop", loop, *stored]


def serve_command(store, loop):
    if loop == "trio":
        return ["benchmarks.wide.programs.trio_server", store]
    return ["stepstream.cli", "serve", COUNTER, "--store", store, "--port", "0"]
