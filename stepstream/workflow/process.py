"""Runs one command, with no shell and no standard input, in a process group of its own.

A command is over when it has exited and its outputs have closed. If it is cut short, by a cancel or
a timeout, its whole group is asked to stop and then killed. If we are killed ourselves, the
watchdog does that for us.
"""

import os
import signal
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import anyio
import anyio.lowlevel
from msgspec import Struct

from stepstream.checkpoint import KEY_VARIABLE
from stepstream.errors import ungrouped
from stepstream.workflow.errors import WorkflowError
from stepstream.workflow.watchdog import GRACE_SECONDS, signal_group, wake, watching

KEPT_BYTES = 10 * 1024 * 1024
_READ_BYTES = 64 * 1024
_LONGEST_POLL_SECONDS = 0.05

OutputListener = Callable[[str, bytes], Awaitable[None]]
"""Takes "stdout" or "stderr", and what was read from it. The command waits while it does."""


class CommandError(WorkflowError):
    """A node's command could not start, failed, or gave a result that cannot be used."""


class ProcessResult(Struct, frozen=True, rename="camel"):
    """How a command ended, and the end of what it wrote."""

    status: int | None
    """None if a signal ended it."""
    signal: str | None
    timed_out: bool
    stdout: str
    stderr: str
    dropped: dict[str, int]
    """For an output that was too long, how many bytes are missing from its start."""

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out

    @property
    def verdict(self) -> str:
        """The end of a sentence that starts with the command."""
        if self.timed_out:
            return "ran past its timeout, and was ended"
        return f"was ended by {self.signal}" if self.signal else f"exited with status {self.status}"


async def run_process(
    argv: Sequence[str],
    cwd: Path,
    *,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    listener: OutputListener | None = None,
    keep: int = KEPT_BYTES,
) -> ProcessResult:
    """Run `argv` to its end. `env` adds to our environment. A cancel ends the process group."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    with _Child(argv, cwd, env or {}, keep) as child, watching(child.group):
        is_over = False
        try:
            with anyio.move_on_after(timeout):
                await child.finish(listener)
                is_over = True
        finally:
            if not is_over:
                await child.stop()
    return child.ending(timed_out=not is_over)


class _Tail:
    """The last `size` bytes of a pipe."""

    def __init__(self, pipe: IO[bytes] | None, size: int) -> None:
        assert pipe is not None
        self.pipe = pipe
        self._size = size
        self._bytes = bytearray()  # deleting from a bytearray's front moves nothing
        self.dropped = 0

    async def read(self) -> bytes:
        await anyio.wait_readable(self.pipe)
        chunk = os.read(self.pipe.fileno(), _READ_BYTES)
        self._bytes += chunk
        excess = len(self._bytes) - self._size
        if excess > 0:
            del self._bytes[:excess]
            self.dropped += excess
        return chunk

    def text(self) -> str:
        inside_a_character = bytes(range(0x80, 0xC0))
        kept = self._bytes.lstrip(inside_a_character) if self.dropped else self._bytes
        return kept.decode(errors="replace")


class _Child:
    """A running command.

    It is a plain `Popen`, because starting one has no `await` at which a cancel could lose the
    process, and because asyncio's own wait hangs while any descendant holds a pipe.
    """

    def __init__(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], keep: int) -> None:
        self._process = process = _start(argv, cwd, env)
        self.group = process.pid
        self._tails = {"stdout": _Tail(process.stdout, keep), "stderr": _Tail(process.stderr, keep)}

    def __enter__(self) -> "_Child":
        return self

    def __exit__(self, *_: object) -> None:
        for tail in self._tails.values():
            tail.pipe.close()
        self._process.wait()  # it has exited, or has been sent SIGKILL

    async def finish(self, listener: OutputListener | None) -> None:
        with ungrouped():
            async with anyio.create_task_group() as group:
                for name in self._tails:
                    group.start_soon(self._drain, name, listener)
        delay = 0.001  # outputs close as a process exits, so there is seldom long to wait
        while self._process.poll() is None:
            await anyio.sleep(delay)
            delay = min(2 * delay, _LONGEST_POLL_SECONDS)

    async def _drain(self, name: str, listener: OutputListener | None) -> None:
        while chunk := await self._tails[name].read():
            if listener is not None:
                await listener(name, chunk)

    async def stop(self) -> None:
        signal_group(self.group, signal.SIGTERM)
        try:
            with anyio.move_on_after(GRACE_SECONDS, shield=True):
                await self.finish(None)
        finally:  # a second Ctrl-C gets through the shield
            signal_group(self.group, signal.SIGKILL)

    def ending(self, timed_out: bool) -> ProcessResult:
        code = self._process.returncode
        return ProcessResult(
            status=code if code >= 0 else None,
            signal=_signal_name(-code) if code < 0 else None,
            timed_out=timed_out,
            stdout=self._tails["stdout"].text(),
            stderr=self._tails["stderr"].text(),
            dropped={name: tail.dropped for name, tail in self._tails.items() if tail.dropped},
        )


def _start(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    if os.name != "posix":
        raise CommandError("A workflow's commands need process groups. On Windows, use WSL.")
    wake()
    # A command may be a coding agent, which has no business with the key of the run's store.
    inherited = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
    try:
        return subprocess.Popen(
            argv,
            cwd=cwd,
            env=inherited | dict(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        if not os.path.isdir(cwd):
            why = f"{str(cwd)!r} is not a folder. Create it, or mend the runner's cwd"
        elif isinstance(error, FileNotFoundError):
            why = "there is no such program. A command is a list of words, and no shell reads it"
        else:
            why = str(error.strerror)
    except ValueError:
        why = "one of its words holds a character that no argument can, such as NUL"
    raise CommandError(f"{argv[0]!r} could not start: {why}.")


def _signal_name(number: int) -> str:
    with suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"
