"""Whole programs, with the states and shapes that public LangGraph apps have.

Their models answer at once, and read all that a real one would be sent.
"""

import operator
from functools import partial
from typing import Annotated, Any, Literal, TypedDict

from benchmarks.wide.everyday import line, time_runs
from benchmarks.wide.rows import Library, Table
from benchmarks.workload import Trial, expect, timed


def prompt_size(messages: list[Any]) -> int:
    return sum(len(message.content) for message in messages)


async def tool_loop(lib: Library, trial: Trial) -> float:
    """An agent on LangChain's messages, whose model is sent the whole chat in each round."""
    from langchain_core.messages import AIMessage, SystemMessage, ToolMessage

    class State(TypedDict):
        messages: lib.langchain_messages_field()

    async def model(state):
        size = prompt_size([SystemMessage("Be brief."), *state["messages"]])
        number = len(state["messages"]) // 2
        call = {"name": "search", "args": {"query": f"page {number}"}, "id": f"call {number}"}
        usage = {"input_tokens": size, "output_tokens": 9, "total_tokens": size + 9}
        calls = [call] if number < trial.size else []
        reply = AIMessage(
            "", tool_calls=calls, usage_metadata=usage, response_metadata={"finish_reason": "stop"}
        )
        return {"messages": [reply]}

    async def tools(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage("found " * 50, tool_call_id=c["id"]) for c in calls]}

    def route(state):
        return "tools" if state["messages"][-1].tool_calls else lib.END

    graph = lib.StateGraph(State).add_node("model", model).add_node("tools", tools)
    graph.add_edge(lib.START, "model").add_edge("tools", "model")
    app = lib.build(graph.add_conditional_edges("model", lib.router(route), ["tools", lib.END]))
    update, expected = {"messages": [("user", "Look it up.")]}, 11 + 300 * trial.size
    return await time_runs(lib, app, update, lambda s: prompt_size(s["messages"]), expected)


async def report(lib: Library, trial: Trial) -> float:
    """A planner sends each section of a report to a subgraph that searches and writes."""
    import pydantic

    class Section(pydantic.BaseModel):
        name: str
        description: str
        content: str = ""

    class Written(TypedDict):
        completed: Annotated[list[Section], operator.add]

    class Report(Written):
        sections: list[Section]
        text: str

    class Draft(Written):
        section: Section
        sources: list[dict[str, Any]]

    async def plan(state):
        return {"sections": [Section(name=f"{n}", description="about") for n in range(trial.size)]}

    async def search(state):
        return {
            "sources": [{"url": f"u{n}", "text": "words " * 80, "score": 0.5} for n in range(5)]
        }

    async def write(state):
        section = state["section"]
        section.content = "".join(source["url"] for source in state["sources"])
        return {"completed": [section]}

    async def assemble(state):
        return {"text": "".join(section.content for section in state["completed"])}

    def scatter(state):
        return [lib.Send("draft", {"section": section}) for section in state["sections"]]

    graph = line(lib, Report, plan).add_node("draft", line(lib, Draft, search, write).compile())
    graph.add_conditional_edges("node_0", lib.router(scatter), ["draft"])
    app = lib.build(graph.add_node("assemble", assemble).add_edge("draft", "assemble"))
    return await time_runs(lib, app, {}, lambda state: len(state["text"]), 10 * trial.size)


async def graded_retrieval(lib: Library, trial: Trial) -> float:
    """Documents are retrieved, graded, added to by a web search, and all put in a prompt."""
    from langchain_core.documents import Document

    class State(TypedDict):
        question: str
        documents: list[Document]
        answer: int

    async def retrieve(state):
        metadata = ({"source": f"file {n}", "page": n} for n in range(trial.size))
        return {"documents": [Document("words " * 80, metadata=each) for each in metadata]}

    async def grade(state):
        return {"documents": [each for each in state["documents"] if each.metadata["page"] % 2]}

    async def rewrite(state):
        return {"question": state["question"].upper()}

    async def search(state):
        return {"documents": [*state["documents"], Document("words " * 80)]}

    async def generate(state):
        return {"answer": len("".join(each.page_content for each in state["documents"]))}

    app = lib.build(line(lib, State, retrieve, grade, rewrite, search, generate))
    expected = 480 * (trial.size // 2 + 1)
    return await time_runs(lib, app, {"question": "why"}, lambda state: state["answer"], expected)


async def plan_and_execute(lib: Library, trial: Trial) -> float:
    """A pydantic state with constraints and validators, whose plan is worked off step by step."""
    import pydantic

    class Task(pydantic.BaseModel):
        title: str = pydantic.Field(min_length=1)
        tool: Literal["search", "code"]

    class State(pydantic.BaseModel):
        goal: str = pydantic.Field(max_length=200)
        plan: list[Task] = []
        done: Annotated[list[tuple[str, str]], operator.add] = []
        budget: int = pydantic.Field(1_000, ge=0)

        @pydantic.field_validator("goal")
        @classmethod
        def trim(cls, goal: str) -> str:
            return goal.strip()

        @pydantic.model_validator(mode="after")
        def fits_the_budget(self):
            if len(self.plan) > self.budget:
                raise ValueError("the plan is over the budget")
            return self

    async def plan(state):
        return {"plan": [Task(title=f"task {n}", tool="search") for n in range(trial.size)]}

    async def execute(state):
        done = [(state.plan[0].title, "result " * 20)]
        return {"plan": state.plan[1:], "done": done, "budget": state.budget - 1}

    def route(state):
        return "node_1" if state.plan else lib.END

    graph = line(lib, State, plan, execute)
    app = lib.build(graph.add_conditional_edges("node_1", lib.router(route), ["node_1", lib.END]))
    read = lambda state: dict(state)["budget"]  # noqa: E731
    return await time_runs(lib, app, {"goal": " ship it "}, read, 1_000 - trial.size)


async def files_and_todos(lib: Library, trial: Trial) -> float:
    """A coding agent's files under a reducer of its own, and its to-do list, streamed as values."""

    class Todo(TypedDict):
        content: str
        status: Literal["pending", "completed"]

    class File(TypedDict):
        lines: list[str]
        modified: str

    class State(TypedDict):
        files: Annotated[dict[str, File], lambda old, new: {**old, **new}]
        todos: list[Todo]

    async def work(state):
        number = len(state["files"])
        todos = [
            {**todo, "status": "completed"} if place == number % 10 else todo
            for place, todo in enumerate(state["todos"])
        ]
        files = {f"/src/{number}.py": {"lines": ["print(1)"] * 40, "modified": "today"}}
        goto = "node_0" if number + 1 < trial.size else lib.END
        return lib.Command(update={"files": files, "todos": todos}, goto=goto)

    app = lib.build(line(lib, State, work))
    start = {"todos": [{"content": f"step {n}", "status": "pending"} for n in range(10)]}
    seconds, parts = await timed(lambda: lib.stream(app, start, ["values"]))
    expect([len(values["files"]) for _, values in parts], list(range(trial.size + 1)))
    return seconds


async def analysis(lib: Library, trial: Trial, kind: str) -> float:
    """Five nodes, of which two work on a table of numbers, and three leave it alone."""
    import numpy as np
    import pandas as pd

    numbers = np.arange(trial.size * 8, dtype=float).reshape(-1, 8)
    table = numbers if kind == "array" else pd.DataFrame(numbers, columns=list("abcdefgh"))
    cls = type(table)

    class State(TypedDict):
        table: cls
        notes: Annotated[list[float], operator.add]

    async def note(state):
        return {"notes": [0.0]}

    async def scale(state):
        return {"table": state["table"] * 2}

    async def total(state):
        return {"notes": [float(np.asarray(state["table"]).sum())]}

    app = lib.build(line(lib, State, note, scale, note, total, note))
    read = lambda state: sum(state["notes"])  # noqa: E731
    return await time_runs(lib, app, {"table": table}, read, 2 * numbers.sum())


_row = Table("Whole programs").row
_run = partial(_row, whole=True)
ROWS = [
    *_row("tool-loop", "a round of {size}, of an agent on LangChain's messages", tool_loop, 5),
    *_run("report", "a report of {size} sections, each by a subgraph", report, 4),
    *_run("graded-retrieval", "a run that grades {size} documents", graded_retrieval, 20),
    *_row("plan-and-execute", "a step of {size}, on a state with validators", plan_and_execute, 10),
    *_row("files-and-todos", "a step of {size} that adds a file, `values`", files_and_todos, 20),
    *_run(
        "arrays", "five nodes on an array of {size} rows", partial(analysis, kind="array"), 2_000
    ),
    *_run("frames", "five nodes on a frame of {size} rows", partial(analysis, kind="frame"), 2_000),
]
