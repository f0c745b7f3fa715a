"""Makes a store's file private, and gives the files beside it the same mode and owner.

On POSIX systems, closing any descriptor of a file drops all of the process's locks on it. So
nothing here opens a file that SQLite may have locked.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

try:
    import fcntl  # noqa: F401
except ImportError:  # as on Windows
    HAS_FCNTL = False
else:
    HAS_FCNTL = True

_PRIVATE = 0o600


def beside(path: Path, suffix: str) -> Path:
    """The side file of the store at `path` that has this suffix, such as `runs.db-wal`."""
    return Path(f"{path}-{suffix}")


def create_private(path: Path) -> None:
    """Make an empty file that only its owner can use, unless there is a file already."""
    if not path.exists():  # in a folder that we may only read, trying would be an error
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _PRIVATE))


def create_side_file(path: Path, suffix: str) -> Path:
    """Make an empty side file, if it is missing, for all who may use the store at `path`."""
    side = beside(path, suffix)
    create_private(side)
    match_store(path, side)
    return side


def match_store(path: Path, side: Path) -> None:
    """Give `side` the mode, owner and group of the store, as far as this process may.

    SQLite gives its own side files the store's mode, but only when it creates them.
    """
    with suppress(OSError):
        wanted, found = path.stat(), side.lstat()
        if not stat.S_ISREG(found.st_mode):
            return
        if stat.S_IMODE(found.st_mode) != stat.S_IMODE(wanted.st_mode):
            side.chmod(stat.S_IMODE(wanted.st_mode))
        is_others = (found.st_uid, found.st_gid) != (wanted.st_uid, wanted.st_gid)
        if is_others and hasattr(os, "chown"):
            user = wanted.st_uid if os.geteuid() == 0 else -1  # only root may give a file away
            os.chown(side, user, wanted.st_gid, follow_symlinks=False)
