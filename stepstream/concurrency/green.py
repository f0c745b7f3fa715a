"""Keeps an event loop to its own greenlet.

asyncio notes the running loop for each OS thread, and all of a thread's greenlets see it. Code in
another greenlet would then take itself for async code: Django would refuse its queries, and no
second loop could start. That matters in two places. Under gevent every thread of ours is a
greenlet, our event loops' included. And a node that is suspended for a stream's reader may be
inside `asyncio.run`.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import greenlet

from stepstream.concurrency.forking import on_fork

_Running = tuple[asyncio.AbstractEventLoop, "asyncio.Task[Any] | None"]

_hidden: WeakKeyDictionary[greenlet.greenlet, _Running] = WeakKeyDictionary()
"""The loops whose greenlets are waiting in gevent's hub."""
_traced_hubs: WeakKeyDictionary[greenlet.greenlet, bool] = WeakKeyDictionary()


def is_gevent_patched() -> bool:
    """Whether gevent has turned this process's threads into greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and monkey.is_module_patched("threading")


def outside_loop(switch: Callable[[], object]) -> None:
    """Switch to another greenlet, which is not to see a loop that this one is running."""
    loop = asyncio._get_running_loop()
    if loop is None:
        switch()
        return
    running = _hide(loop)
    try:
        switch()
    finally:
        _show(running)


def as_greenlet(loop: asyncio.AbstractEventLoop) -> Callable[[], None]:
    """What a thread calls to run `loop` for ever, given that gevent may make it a greenlet."""
    if not is_gevent_patched():
        return loop.run_forever
    gevent = sys.modules["gevent"]
    _confine_loops(gevent.get_hub())

    def run() -> None:
        # A greenlet survives a fork, and the child's would take the wake-ups meant for this one.
        on_fork(after_in_child=partial(gevent.kill, greenlet.getcurrent()))
        with suppress(greenlet.GreenletExit):
            loop.run_forever()
        while True:  # `threading` has forgotten this thread, and would complain of its end
            with suppress(greenlet.GreenletExit):
                gevent.get_hub().switch()

    return run


def _confine_loops(hub: greenlet.greenlet) -> None:
    """Hide each event loop from now on, for as long as its greenlet waits in gevent's hub."""
    if hub in _traced_hubs:
        return
    _traced_hubs[hub] = True
    earlier = greenlet.gettrace()

    def on_switch(event: Any, greenlets: tuple[greenlet.greenlet, greenlet.greenlet]) -> None:
        origin, target = greenlets
        if target is hub:
            loop = asyncio._get_running_loop()
            if loop is not None:
                _hidden[origin] = _hide(loop)
        elif target in _hidden:
            _show(_hidden.pop(target))
        if earlier is not None:
            earlier(event, greenlets)

    greenlet.settrace(on_switch)


def _hide(loop: asyncio.AbstractEventLoop) -> _Running:
    task = asyncio.current_task(loop)
    if task is not None:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    return loop, task


def _show(running: _Running) -> None:
    loop, task = running
    asyncio._set_running_loop(loop)
    if task is not None:
        asyncio._enter_task(loop, task)
