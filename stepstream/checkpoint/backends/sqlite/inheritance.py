"""Protects a forked child that has inherited somebody else's connection to a store's file.

Ours are closed for a fork, but a program may have one of its own, to read the tables. SQLite then
believes that the child holds its parent's two lasting locks, and takes neither for the child's new
connections. So we take them, on the bytes that https://sqlite.org/walformat.html gives. We use the
inherited descriptors, as closing one of our own would drop the locks again.
"""

import os
from pathlib import Path

from stepstream.checkpoint.backends.sqlite.files import HAS_FCNTL, beside
from stepstream.concurrency.forking import inherited_descriptor, open_descriptors
from stepstream.errors import StoreError

if HAS_FCNTL:
    import fcntl

_FILE_IN_USE = (510, 2**30 + 2)  # a length and an offset. This lock keeps the WAL from deletion
_INDEX_IN_USE = (1, 128)  # and this one keeps the WAL's index, the file `-shm`, from being reset


def take_locks(path: Path) -> None:
    """Call this before connecting. It does nothing unless the file was open at a fork."""
    for file, span in ((path, _FILE_IN_USE), (beside(path, "shm"), _INDEX_IN_USE)):
        descriptor = inherited_descriptor(file)
        if descriptor is not None:
            fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, *span)


def check_wal(path: Path) -> None:
    """After a first read, refuse to go on if SQLite is using an inherited index that is gone.

    It is gone if the parent, as the last user, closed the file before this process had the locks.
    """
    if inherited_descriptor(path) is None:
        return
    try:
        index = os.stat(beside(path, "shm"))
        is_current = (index.st_dev, index.st_ino) in open_descriptors()
    except FileNotFoundError:
        is_current = False
    if not is_current:
        raise StoreError(
            f"This process inherited a sqlite3 connection to {path} that is not a store's, and "
            "writing beside it would lose commits. Close that connection before the fork."
        )
