"""Runs a graph of functions in supersteps, checkpoints each, and streams what happens."""

from typing import TYPE_CHECKING

from stepstream.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.channels.marks import Private
    from stepstream.channels.reducers import Overwrite, Writes, keep_last
    from stepstream.checkpoint.connect import open_store
    from stepstream.checkpoint.store import Store
    from stepstream.control import END, START, Codec, Command, Interrupt, Json, Resume, Send
    from stepstream.engine.api.compiled import CompiledGraph
    from stepstream.engine.api.result import Result
    from stepstream.engine.api.stream import Stream
    from stepstream.engine.cache.policy import Cache
    from stepstream.engine.graph.builder import StateGraph
    from stepstream.engine.graph.rename import Rename
    from stepstream.engine.graph.retry import Retry
    from stepstream.engine.scheduler.runtime import Runtime, get_runtime
    from stepstream.errors import (
        GraphError,
        NodeTimeoutError,
        ResumeError,
        StepLimitError,
        StepstreamError,
        StoreError,
        ThreadConflictError,
        UpdateError,
    )
    from stepstream.modes.json import to_json
    from stepstream.modes.parts import (
        CheckpointsPart,
        CustomPart,
        DebugEvent,
        DebugPart,
        ErrorPart,
        Failure,
        InterruptPart,
        MessageChunk,
        MessagesPart,
        Mode,
        StreamPart,
        TaskEvent,
        TasksPart,
        UpdatesPart,
        ValuesPart,
    )

__all__ = [
    "END",
    "START",
    "Cache",
    "CheckpointsPart",
    "Codec",
    "Command",
    "CompiledGraph",
    "CustomPart",
    "DebugEvent",
    "DebugPart",
    "ErrorPart",
    "Failure",
    "GraphError",
    "Interrupt",
    "InterruptPart",
    "Json",
    "MessageChunk",
    "MessagesPart",
    "Mode",
    "NodeTimeoutError",
    "Overwrite",
    "Private",
    "Rename",
    "Result",
    "Resume",
    "ResumeError",
    "Retry",
    "Runtime",
    "Send",
    "StateGraph",
    "StepLimitError",
    "StepstreamError",
    "Store",
    "StoreError",
    "Stream",
    "StreamPart",
    "TaskEvent",
    "TasksPart",
    "ThreadConflictError",
    "UpdateError",
    "UpdatesPart",
    "ValuesPart",
    "Writes",
    "get_runtime",
    "keep_last",
    "open_store",
    "to_json",
]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.control": "END START Codec Command Interrupt Json Resume Send",
            "stepstream.channels.marks": "Private",
            "stepstream.channels.reducers": "Overwrite Writes keep_last",
            "stepstream.checkpoint.connect": "open_store",
            "stepstream.checkpoint.store": "Store",
            "stepstream.engine.api.compiled": "CompiledGraph",
            "stepstream.engine.cache.policy": "Cache",
            "stepstream.engine.graph.builder": "StateGraph",
            "stepstream.engine.api.result": "Result",
            "stepstream.engine.graph.rename": "Rename",
            "stepstream.engine.graph.retry": "Retry",
            "stepstream.engine.scheduler.runtime": "Runtime get_runtime",
            "stepstream.engine.api.stream": "Stream",
            "stepstream.errors": "GraphError NodeTimeoutError ResumeError StepLimitError "
            "StepstreamError StoreError ThreadConflictError UpdateError",
            "stepstream.modes.json": "to_json",
            "stepstream.modes.parts": "CheckpointsPart CustomPart DebugEvent DebugPart ErrorPart "
            "Failure InterruptPart MessageChunk MessagesPart Mode StreamPart TaskEvent TasksPart "
            "UpdatesPart ValuesPart",
        },
    )
