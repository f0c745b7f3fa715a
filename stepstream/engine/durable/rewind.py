"""`rewind`: takes a thread back to a past checkpoint. It needs none of the graph's code."""

from typing import Any

from stepstream.checkpoint.commit.writer import Writer
from stepstream.checkpoint.store import Store, check_thread
from stepstream.concurrency.ctrl_c import protected
from stepstream.concurrency.loops import current_loop
from stepstream.concurrency.offload import LARGE_BYTES, off_loop_if
from stepstream.engine.api.result import Result
from stepstream.engine.durable.thread_reader import ThreadReader
from stepstream.errors import GraphError


@protected
async def rewind(store: Store, reader: ThreadReader, thread: str, to: int | None) -> Result[Any]:
    """Append the record that goes back to `to`. Gives where the thread then stands, by `reader`."""
    if to is None:
        raise GraphError("rewind needs to=, a checkpoint_id from the thread's history.")
    writer = Writer(store, check_thread(thread), current_loop())
    try:
        head = await writer.open(reader, is_new=False, fits=bool, rewind_to=to)
        # This comes first, so that a state which no longer fits leaves the thread as it was.
        is_large = writer.unflushed_size > LARGE_BYTES
        result = await off_loop_if(is_large, reader.result_at, thread, head)
        writer.flush(last=True)
        await writer.wait()
    finally:
        writer.close()
    return result
