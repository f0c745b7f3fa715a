"""The CPU time of other processes, on Linux."""

import ctypes
import time
from contextlib import suppress

import psutil


def cpu_seconds(root: psutil.Process) -> float:
    """All that a process and its descendants have used, in user code and in the kernel."""
    total = 0.0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess, OSError):  # its parent then counts it
            times = process.cpu_times()
            total += _own_seconds(process.pid) + times.children_user + times.children_system
    return total


def _own_seconds(pid: int) -> float:
    """Reads the process's clock, since psutil counts in steps of 10 ms for each process."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise psutil.NoSuchProcess(pid)
    return time.clock_gettime(clock.value)


def postgres_process(url: str) -> psutil.Process:
    """The parent of all the processes of the PostgreSQL server at `url`."""
    import psycopg

    with psycopg.connect(url) as connection, suppress(psutil.NoSuchProcess):
        backend = psutil.Process(connection.info.backend_pid)
        if backend.name().startswith(("postgres", "postmaster")):
            return backend.parent()
    raise RuntimeError("PostgreSQL's CPU time can be read only if it runs on this machine.")
