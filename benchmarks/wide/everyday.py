"""Programs as people write them: with messages, documents, embeddings and plain functions."""

import dataclasses
import operator
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from benchmarks.wide.calls import timed_off_loop
from benchmarks.wide.rows import OWN_LOOP, Count, Library, Table, cycle, plain_increment, single
from benchmarks.wide.states import langchain_message
from benchmarks.workload import Trial, expect, timed

RUNS = 10
"""How many runs a sample has. The figure is that of one."""


def line(lib: Library, schema: Any, *nodes: Any) -> Any:
    """A graph that runs `nodes` one after another."""
    graph, names = lib.StateGraph(schema), [f"node_{number}" for number in range(len(nodes))]
    for name, node in zip(names, nodes, strict=True):
        graph.add_node(name, node)
    for source, target in pairwise([lib.START, *names]):
        graph.add_edge(source, target)
    return graph


async def time_runs(lib: Library, app: Any, update: Any, read: Any, expected: Any) -> float:
    """The time for a run on `update`, and for `read` to take from its state what is `expected`."""

    async def runs() -> list[Any]:
        return [read(await lib.invoke(app, update)) for _ in range(RUNS)]

    seconds, answers = await timed(runs)
    expect(answers, [expected] * RUNS)
    return seconds / RUNS


def conversation(length: int) -> list[Any]:
    roles = ("user", "assistant")
    return [langchain_message(roles[number % 2], f"{number:0200}") for number in range(length)]


async def handler(lib: Library, trial: Trial) -> float:
    from langchain_core.messages import BaseMessage

    class State(TypedDict):
        messages: Annotated[list[BaseMessage], operator.add]
        read: Annotated[int, operator.add]

    async def look(state):
        return {"read": len(state["messages"][-1].content)}

    async def reply(state):
        return {"messages": [langchain_message("assistant", f"read {state['read']}")]}

    app = lib.build(line(lib, State, look, look, look, look, reply))
    update = {"messages": conversation(trial.size)}
    return await time_runs(lib, app, update, lambda s: s["messages"][-1].content, "read 800")


async def documents(lib: Library, trial: Trial, kind: str) -> float:
    import pydantic

    fields = {"title": str, "text": str, "score": float, "metadata": dict[str, Any]}
    if kind == "pydantic":
        document = pydantic.create_model("Document", **{n: (t, ...) for n, t in fields.items()})
    else:
        document = dataclasses.make_dataclass("Document", fields.items())

    async def retrieve(state):
        found = [
            document(title=f"doc {n}", text="words " * 50, score=n / 7, metadata={"page": n})
            for n in range(trial.size)
        ]
        return {"documents": found}

    async def look(state):
        return {"seen": [state["documents"][0].title]}

    hints = {"documents": list[document], "seen": Annotated[list[str], operator.add]}
    app = lib.build(line(lib, TypedDict("State", hints), retrieve, *[look] * 7))
    expected = (trial.size, ["doc 0"] * 7)
    return await time_runs(lib, app, {}, lambda s: (len(s["documents"]), s["seen"]), expected)


async def embeddings(lib: Library, trial: Trial) -> float:
    class State(TypedDict):
        vectors: list[list[float]]
        count: Annotated[int, operator.add]

    async def count(state):
        return {"count": len(state["vectors"])}

    app = lib.build(line(lib, State, *[count] * 4))
    vectors = [[(row + place) / 7 for place in range(768)] for row in range(trial.size)]
    read = lambda state: (state["count"], state["vectors"][-1])  # noqa: E731
    return await time_runs(lib, app, {"vectors": vectors}, read, (4 * trial.size, vectors[-1]))


async def growing_dict(lib: Library, trial: Trial) -> float:
    class State(TypedDict):
        count: int
        index: Annotated[dict[str, dict[str, Any]], operator.or_]

    async def step(state):
        number = state["count"]
        return {"count": number + 1, "index": {f"new {number}": {"step": number}}}

    app = lib.build(cycle(lib, 100, step, State))
    index = {f"key {number}": {"step": -1} for number in range(trial.size)}
    seconds, state = await timed(lambda: lib.invoke(app, {"count": 0, "index": index}))
    expect(state["index"], index | {f"new {number}": {"step": number} for number in range(100)})
    return seconds


async def command_loop(lib: Library, trial: Trial) -> float:
    async def step(state):
        count = state["count"] + 1
        return lib.Command(update={"count": count}, goto="step" if count < trial.size else lib.END)

    app = lib.build(single(lib, step))
    seconds, parts = await timed(lambda: lib.stream(app, {"count": 0}, ["updates"]))
    expect([data["step"]["count"] for _, data in parts], list(range(1, trial.size + 1)))
    return seconds


async def blocking(lib: Library, trial: Trial) -> float:
    app = lib.build(line(lib, Count, *[plain_increment] * 3))

    def runs() -> list[Any]:
        return [lib.invoke_blocking(app, {"count": 0}) for _ in range(trial.size)]

    seconds, states = timed_off_loop(runs)
    expect(states, [{"count": 3}] * trial.size)
    return seconds


async def users(lib: Library, trial: Trial) -> float:
    class Chat(TypedDict):
        messages: lib.langchain_messages_field()

    async def reply(state):
        return {"messages": [langchain_message("assistant", f"{len(state['messages']):0200}")]}

    async def take_turns() -> list[str]:
        said = []
        for _ in range(5):
            for user in range(trial.size):
                update = {"messages": [langchain_message("user", "tell me more " * 8)]}
                state = await lib.invoke(app, update, f"{trial.thread}-{user}")
                said.append(state["messages"][-1].content)
        return said

    app = lib.build(line(lib, Chat, reply), trial.store)
    seconds, said = await timed(take_turns)
    expect(said, [f"{2 * turn + 1:0200}" for turn in range(5) for _ in range(trial.size)])
    return seconds / 5


_row = Table("Everyday programs").row
_run = partial(_row, whole=True)
ROWS = [
    *_run("handler", "a run of five nodes that is sent {size} LangChain messages", handler, 100),
    *_run(
        "documents",
        "a run that makes {size} pydantic documents, and has seven more nodes",
        partial(documents, kind="pydantic"),
        300,
    ),
    *_run("dataclasses", "the same with {size} dataclasses", partial(documents, kind="plain"), 300),
    *_run("embeddings", "a run of four steps on {size} embeddings of 768 floats", embeddings, 20),
    *_run("growing-dict", "100 steps that each add to a dict of {size}", growing_dict, 500),
    *_row(
        "blocking",
        "a blocking run of three plain nodes, of {size}",
        blocking,
        30,
        contenders=OWN_LOOP,
    ),
    *_row("command-loop", "a streamed step of {size}, routed by `Command`", command_loop, 300),
    *_row("users", "a turn, of five each by {size} users, SQLite", users, 30, store="sqlite"),
]
