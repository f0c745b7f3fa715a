"""Helpers for asyncio, trio, OS threads and `fork`. Nothing here knows about graphs."""

from typing import TYPE_CHECKING

from stepstream.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.concurrency.background import Background as Background, stop_all as stop_all
    from stepstream.concurrency.blocking import block_on as block_on, shared_loop as shared_loop
    from stepstream.concurrency.forking import reset_in_children as reset_in_children
    from stepstream.concurrency.loops import (
        AsyncioLoop as AsyncioLoop,
        Loop as Loop,
        LoopEvent as LoopEvent,
        current_loop as current_loop,
        running_loop as running_loop,
    )
    from stepstream.concurrency.offload import (
        LARGE_BYTES as LARGE_BYTES,
        has_many_items as has_many_items,
        off_loop as off_loop,
        off_loop_if as off_loop_if,
    )
    from stepstream.concurrency.workers import (
        BackgroundLoop as BackgroundLoop,
        bridge as bridge,
        to_thread as to_thread,
    )

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.concurrency.background": "Background stop_all",
            "stepstream.concurrency.blocking": "block_on shared_loop",
            "stepstream.concurrency.forking": "reset_in_children",
            "stepstream.concurrency.loops": (
                "AsyncioLoop Loop LoopEvent current_loop running_loop"
            ),
            "stepstream.concurrency.offload": "LARGE_BYTES has_many_items off_loop off_loop_if",
            "stepstream.concurrency.workers": "BackgroundLoop bridge to_thread",
        },
    )
