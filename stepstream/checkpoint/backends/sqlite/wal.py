"""The WAL file, as our connections use it beside SQLite: to take turns, and to grow it in strides.

**Turns.** Before 3.51.3, SQLite can lose commits if one connection starts a checkpoint just as
another resets the WAL (https://sqlite.org/wal.html#walresetbug). The checkpoint that follows a
commit runs after SQLite's write lock is released, so that lock does not prevent it. Our connections
hold one more lock from before BEGIN until after that checkpoint. Those on a mended SQLite do too,
as they may share the file with one that is not. It is a `flock` on the WAL, which SQLite itself
never locks, and which lasts as long as any connection does.

**Growth.** A sync that makes a file longer has to commit the file system's journal too, which
nearly doubles its time. A new WAL grows with each of its first few hundred commits, until SQLite
starts it over. So zeros are added to its end ahead of them. SQLite takes those for what it finds
there in any WAL that it has started over: frames that are not valid.
"""

import os
from contextlib import suppress
from pathlib import Path

from stepstream.checkpoint.backends.sqlite import files

if files.HAS_FCNTL:
    import fcntl

_FULL_BYTES = 4 * 1024 * 1024 + 64 * 1024  # SQLite starts over after 1,000 pages of 4 KiB
_LEAST_STRIDE = 256 * 1024
_FEW_COMMITS = 4  # between two looks. A process that makes no more would gain nothing by a stride
_MANY_COMMITS = 64  # between two looks once it is full, as only a scrub empties it


class WalFile:
    """The open WAL of the store at `path`. Raises `FileNotFoundError` if there is none."""

    def __init__(self, path: Path) -> None:
        wal = files.beside(path, "wal")
        try:
            self._descriptor = os.open(wal, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            raise
        except OSError:  # this process may only read the store
            self._descriptor = os.open(wal, os.O_RDONLY)
        self._size = 0
        self._skips = _FEW_COMMITS

    def take_turn(self) -> None:
        """Keep our other connections from writing and checkpointing, or raise a busy error."""
        fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def end_turn(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def make_room(self) -> None:
        """Add zeros if commits have reached the file's end. Appending can overwrite no frame."""
        if self._skips:
            self._skips -= 1
            return
        size = os.lseek(self._descriptor, 0, os.SEEK_END)
        self._skips = _MANY_COMMITS if size >= _FULL_BYTES else _FEW_COMMITS
        if size < self._size:  # it was emptied, and may soon be again
            size = 0
        elif self._size < size < _FULL_BYTES:
            stride = min(max(size, _LEAST_STRIDE), _FULL_BYTES - size)
            with suppress(OSError):  # on a full disk, the commit itself may still fit
                size += os.write(self._descriptor, bytes(stride))
        self._size = size

    def close(self) -> None:
        os.close(self._descriptor)
