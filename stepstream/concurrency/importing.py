"""Makes a fork wait for the imports that other threads have begun.

Much of stepstream is imported on first use, in its own threads. A child that was forked in the
middle of that would have half a module, and would hang on that module's lock. Python guards only
its global import lock across a fork, and has no public way to ask about the others.
"""

import _imp
import importlib
import logging  # noqa: F401 - see `_before_fork`
import os
import threading
import time

_MAX_WAIT_SECONDS = 3.0  # an import may itself be waiting for the thread that forks
_POLL_SECONDS = 0.001
_forking = threading.local()


def _before_fork() -> None:
    """Wait until no other thread is importing, and keep them from starting to.

    `logging` is imported above so that its own hook is older, and so runs after this one. It takes
    a lock that many modules need while they are imported.
    """
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    while time.monotonic() < deadline:
        _imp.acquire_lock()
        _forking.has_lock = True
        if not _is_another_thread_importing():
            return
        _after_fork()
        time.sleep(_POLL_SECONDS)


def _after_fork() -> None:
    """Let imports go on. This is for both sides of the fork."""
    if vars(_forking).pop("has_lock", False):
        _imp.release_lock()


def _is_another_thread_importing() -> bool:
    references = getattr(vars(importlib).get("_bootstrap"), "_module_locks", {})
    owners = {getattr(reference(), "owner", None) for reference in list(references.values())}
    return bool(owners - {None, threading.get_ident()})


# Importing this module adds the hooks, so they are added once, whichever threads ask for them.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
