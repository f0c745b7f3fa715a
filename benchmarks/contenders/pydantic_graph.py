"""pydantic-graph, through its builder. It has no store, and no custom events for a reader."""

from dataclasses import dataclass

from pydantic_graph import (
    BaseNode,
    End,
    GraphBuilder,
    GraphRunContext,
    StepContext,
    reduce_list_append,
)

IMPORT = "from pydantic_graph import GraphBuilder"


@dataclass
class Count:
    limit: int
    count: int = 0


@dataclass
class Increment(BaseNode[Count, None, int]):
    """A node that names its successor, which is faster than a step followed by a decision."""

    async def run(self, ctx: GraphRunContext[Count]) -> "Increment | End[int]":
        ctx.state.count += 1
        return Increment() if ctx.state.count < ctx.state.limit else End(ctx.state.count)


def loop(steps, store=None):
    builder = GraphBuilder(name="loop", state_type=Count, input_type=Increment, output_type=int)
    builder.add(builder.node(Increment), builder.edge_from(builder.start_node).to(Increment))
    graph = builder.build()

    async def run(thread):
        state = Count(limit=steps)
        async with graph.iter(state=state, inputs=Increment()) as parts:
            await anext(parts)  # The first part comes before any step.
            return [state.count async for _ in parts]

    return run


def fan_out():
    builder = GraphBuilder(name="fan_out", input_type=list[int], output_type=list[int])

    @builder.step
    async def double(ctx: StepContext[None, None, int]) -> int:
        return ctx.inputs * 2

    collect = builder.join(reduce_list_append, initial_factory=list)
    builder.add_mapping_edge(builder.start_node, double)
    builder.add_edge(double, collect)
    builder.add_edge(collect, builder.end_node)
    graph = builder.build()

    async def run(items):
        return await graph.run(inputs=items)

    return run


def one_node(work):
    @dataclass
    class Work(BaseNode[None, None, int]):
        value: int

        async def run(self, ctx: GraphRunContext) -> End[int]:
            return End(await work(self.value))

    builder = GraphBuilder(name="one_node", input_type=Work, output_type=int)
    builder.add(builder.node(Work), builder.edge_from(builder.start_node).to(Work))
    graph = builder.build()

    async def run(value):
        return await graph.run(inputs=Work(value))

    return run
