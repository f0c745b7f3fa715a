"""The one node of a hosted app's graph. It may run several times for one request.

After a crash, or an answer through `Resume`, the marks of its task say how much of the request
LangGraph has stored. Only the rest is sent again.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langchain_core.runnables import RunnableConfig
from langgraph.store.base import BaseStore
from msgspec import Struct
from msgspec.structs import replace

from stepstream import GraphError, Runtime, Store
from stepstream.channels import thaw
from stepstream.extend import TaskHandle
from stepstream.langgraph.entry_writer import HAS_CHECKPOINT, HAS_RECORDS
from stepstream.langgraph.hosted.events import EventSender
from stepstream.langgraph.hosted.factories import GraphSource, ServerRuntime
from stepstream.langgraph.hosted.request import (
    Checkpoint,
    Request,
    RunCommand,
    User,
    at_checkpoint,
    checked_request,
    config_for,
    context_for,
)
from stepstream.langgraph.invocation import Graph, Invocation, with_saver
from stepstream.langgraph.memory import memory_for
from stepstream.langgraph.run_saver import RunSaver
from stepstream.llm.langchain import redirect_replies

MemoryFor = Callable[[Store, str | None], BaseStore | None]

AUTHENTICATED = "langgraph_auth_user"
"""The key of the user in a run's `client=`, which only the code that starts the run can set."""

_ID_LENGTH = 32


class HostedState(Struct):
    """The state of a hosted app's graph. The app's own is in LangGraph's checkpoints."""

    request: dict[str, Any] | None = None
    """The JSON of a `Request`, so that the log names no class of ours."""


class Host(Struct, frozen=True):
    """What `host` was given."""

    source: GraphSource
    name: str
    memory: MemoryFor | None

    def store_for(self, store: Store, owner: str | None) -> BaseStore | None:
        if self.memory is not None:
            return self.memory(store, owner)
        graph = self.source.graph
        return memory_for(None if graph is None else graph.store, store, owner)

    async def run(self, state: HostedState, rt: Runtime) -> dict[str, None]:
        invocation = Invocation(rt, shows_updates=False)
        if invocation.task.store is None:
            raise GraphError("A hosted app needs a store. Give it to Runs, or call with_store.")
        request = checked_request(thaw(state.request or {}))
        if request.run_id is None:
            request = replace(request, run_id=str(uuid5(NAMESPACE_OID, invocation.task.key)))
        with redirect_replies(invocation.task, None):  # LangGraph streams them, in its own form
            await invocation.run(_Attempt(self, request, invocation).run)
        return {"request": None}


def user_of(task: TaskHandle) -> User | None:
    """Who has been authenticated for a task's run, or else its owner."""
    client = task.client
    if isinstance(client, dict) and AUTHENTICATED in client:
        return User(client[AUTHENTICATED])
    return None if task.user is None else User({"identity": task.user})


class _Attempt:
    """Carries out what is left of `request`, on LangGraph's event loop."""

    def __init__(self, host: Host, request: Request, invocation: Invocation) -> None:
        self._host, self._request, self._invocation = host, request, invocation
        self._user = user_of(invocation.task)
        self._config: RunnableConfig = config_for(request, host.name, invocation.thread, self._user)

    async def run(self) -> None:
        request, invocation, task = self._request, self._invocation, self._invocation.task
        assert task.store is not None
        memory = self._host.store_for(task.store, task.user)
        runtime = ServerRuntime(
            "threads.create_run", self._user, memory, context_for(request, None)
        )
        async with self._host.source.opened(self._config, runtime) as made:
            saver = invocation.saver(made, root="", runs_ahead=request.durability != "sync")
            graph = with_saver(made, saver, memory)
            breakpoints = (request.interrupt_before, request.interrupt_after)
            if task.has_mark(HAS_CHECKPOINT) and await invocation.stops_at_breakpoint(
                graph, self._config, *breakpoints
            ):
                return
            input, checkpoint = await self._rest_of_request(graph, saver)
            await invocation.stream(
                graph,
                input,
                at_checkpoint(self._config, checkpoint),
                {mode.removesuffix("-tuple") for mode in request.stream_mode},
                EventSender(task, invocation.tasks).send,
                context=context_for(request, graph.context_schema),
                subgraphs=request.stream_subgraphs,
                interrupt_before=request.interrupt_before,
                interrupt_after=request.interrupt_after,
                durability=request.durability,
            )

    async def _rest_of_request(
        self, graph: Graph, saver: RunSaver
    ) -> tuple[Any, Checkpoint | None]:
        """The input for this attempt, and where to start from unless it is the latest."""
        invocation, command = self._invocation, self._request.command
        has_moved = invocation.task.has_mark(HAS_CHECKPOINT)
        checkpoint = None if has_moved else await self._past_checkpoint(saver)
        if command is None and self._request.input is not None and not has_moved:
            return self._request.input, checkpoint
        command = command or RunCommand()
        resume = await self._by_id(command.resume, graph, checkpoint)
        # A command's writes are the first thing stored, unless they go into a new branch's start.
        forks = checkpoint is not None and resume is None
        is_stored = has_moved or (invocation.task.has_mark(HAS_RECORDS) and not forks)
        if not is_stored and not invocation.answers:
            return command.with_resume(resume), checkpoint
        answers = {**(resume if _is_by_id(resume) else {}), **invocation.answers}
        return await invocation.resumption(saver, answers), checkpoint

    async def _past_checkpoint(self, saver: RunSaver) -> Checkpoint | None:
        """The request's checkpoint, unless it is the latest, from which LangGraph would fork."""
        checkpoint = self._request.checkpoint
        if checkpoint is None or checkpoint.checkpoint_id is None:
            return None
        is_latest = not checkpoint.checkpoint_ns and await saver.is_latest(checkpoint.checkpoint_id)
        return None if is_latest else checkpoint

    async def _by_id(self, resume: Any, graph: Graph, checkpoint: Checkpoint | None) -> Any:
        """A bare answer under its interrupt's id, so that a second attempt gives it to no other."""
        if resume is None or _is_by_id(resume):
            return resume

        async def open_ids() -> list[str]:
            return ids

        state = await graph.aget_state(at_checkpoint(self._config, checkpoint))
        ids = [each.id for each in state.interrupts]
        rt = self._invocation.rt
        first = await self._invocation.task.on_loop(partial(rt.once, "interrupts", open_ids))
        return {first[0]: resume} if len(first) == 1 else resume


def _is_by_id(resume: Any) -> bool:
    """Whether LangGraph would take `resume` for answers by their interrupts' ids."""
    return isinstance(resume, Mapping) and all(
        len(key) == _ID_LENGTH and not key.strip("0123456789abcdef") for key in resume
    )
