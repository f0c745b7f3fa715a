"""Reads a store's threads without their graph's code, as the command line does.

With no graph to name the classes, a state comes back as a dict, and so does each model in it.
`Private` fields are included.
"""

from collections.abc import Sequence
from typing import Any

from stepstream.checkpoint.listing import Listing
from stepstream.checkpoint.store import Store
from stepstream.engine.api.result import Result
from stepstream.engine.durable.thread_reader import ThreadReader


async def stored_state(
    store: Store, thread: str, at: int | None = None, namespace: Sequence[str] = ()
) -> Result[dict[str, Any]]:
    """Like `CompiledGraph.get_state`, but with no graph.

    Args:
        store: The store that has the thread.
        thread: The thread's id.
        at: The id of a checkpoint. The default is the latest.
        namespace: The path to a subgraph that was in progress at that checkpoint.

    Returns:
        Where the thread stands, or stood. One that does not exist has the status "new".

    Raises:
        ResumeError: There is no such checkpoint or subgraph.
    """
    return await ThreadReader(store).state(thread, at, namespace)


def stored_history(
    store: Store, thread: str, before: int | None = None, limit: int | None = None
) -> Listing[Result[dict[str, Any]]]:
    """Like `CompiledGraph.history`, but with no graph.

    Args:
        store: The store that has the thread.
        thread: The thread's id.
        before: Start below the checkpoint that has this id.
        limit: The most checkpoints to give. The default is all.

    Returns:
        The thread at each checkpoint, newest first. Use `async for`, or `await` a list.
    """
    return ThreadReader(store).history(thread, before, limit)
