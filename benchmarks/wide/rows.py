"""How a row of the wide suite is declared, and the graphs that several rows share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Literal, TypedDict

from benchmarks.contenders import OURS
from benchmarks.workload import Trial, Workload

Library = Any  # A module of `libraries`.
Measure = Callable[[Library, Trial], Awaitable[float]]

BOTH_LOOPS = (*OURS, "langgraph")
# For an interface that brings its own event loop, so that the caller's plays no part.
OWN_LOOP = ("stepstream", "langgraph")


@dataclass(frozen=True)
class Table:
    heading: str

    def row(
        self,
        name: str,
        title: str,
        measure: Measure,
        size: int,
        *,
        whole: bool = False,
        store: Literal["sqlite", "postgres"] | None = None,
        contenders: tuple[str, ...] = BOTH_LOOPS,
    ) -> list[Workload]:
        """A workload and its tenfold. With `whole`, the figure is not divided by the size."""

        async def with_library(trial: Trial) -> float:
            module = trial.graphs.__name__.rpartition(".")[2]
            return await measure(import_module(f"benchmarks.wide.libraries.{module}"), trial)

        per = size if whole else 1
        small = Workload(
            name, title, with_library, size, per, contenders=contenders, store=store,
            group=self.heading,
        )  # fmt: skip
        large = replace(small, name=f"{name}-x10", size=size * 10, baseline=small)
        return [small, replace(large, per=large.size if whole else 1)]


class Count(TypedDict):
    count: int


async def increment(state: Count) -> Count:
    return {"count": state["count"] + 1}


def plain_increment(state: Count) -> Count:
    return {"count": state["count"] + 1}


def single(lib: Library, node: Any, schema: type = Count) -> Any:
    """A graph of one node, named "step"."""
    return lib.StateGraph(schema).add_node("step", node).add_edge(lib.START, "step")


def cycle(
    lib: Library,
    steps: int,
    node: Any = increment,
    schema: type = Count,
    *,
    count: Callable[[Any], int] = lambda state: state["count"],
    blocking: bool = False,
    **options: Any,
) -> Any:
    """A graph that runs its node, named "step", until the state's count is `steps`."""

    def again(state):  # With no annotation, which LangGraph would take for a schema.
        return "step" if count(state) < steps else lib.END

    graph = lib.StateGraph(schema).add_node("step", node, **options).add_edge(lib.START, "step")
    router = again if blocking else lib.router(again)
    return graph.add_conditional_edges("step", router, ["step", lib.END])
