"""Takes away what Python lacks on Windows, then acts as the `stepstream` command.

Libraries choose their code by the platform's name, which stays. So those that would then fail for
want of a name are imported first.
"""

import asyncio
import os
import signal
import subprocess  # noqa: F401
import sys

import click  # noqa: F401
import filelock  # noqa: F401
import trio  # noqa: F401
import uvicorn  # noqa: F401

for name in dir(signal):
    is_signal = name.startswith("SIG") and "_" not in name
    is_portable = name in ("SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM")
    if (is_signal and not is_portable) or name in ("alarm", "pause", "pthread_kill", "setitimer"):
        delattr(signal, name)
POSIX_ONLY = """
    O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK chown fchmod fchown fdatasync fork getegid geteuid
    getgid getpgid getuid killpg mkfifo posix_spawn register_at_fork setsid uname
"""
for name in POSIX_ONLY.split():
    if hasattr(os, name):
        delattr(os, name)
sys.modules.update(dict.fromkeys(("fcntl", "grp", "pty", "pwd", "resource", "termios", "uvloop")))
asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler

if __name__ == "__main__":
    from stepstream.cli import main

    main()
