"""Brings every row of a store under its newest key, while the store is in use.

Each row says which key it is under, so there is no progress to remember: a rotation that was killed
is simply run again. A row is rewritten only if it is still as it was read, so no lock is needed.
"""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TypeVar

import anyio
from msgspec import Struct

from stepstream.checkpoint.commit.queue import FunctionJob
from stepstream.checkpoint.encryption import status as statuses
from stepstream.checkpoint.encryption.status import Keyring, Stage, read_status, write_status
from stepstream.checkpoint.encryption.sweep import Sweep, sweeps
from stepstream.checkpoint.format.body_codec import KEY_VARIABLE
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.store import Store
from stepstream.concurrency.loops import current_loop
from stepstream.errors import StoreError

T = TypeVar("T")

_MARGIN = 1.5
"""A rotation waits this many times as long as a process may go without a look at the setting."""


class Rotation(Struct, frozen=True):
    """How far `rotate_keys` has come.

    Attributes:
        key: The id of the key that the store is being brought under. It is no secret.
        rows: How many rows have been encrypted anew.
        plain_rows: How many of those were not encrypted before.
    """

    key: str
    rows: int = 0
    plain_rows: int = 0


async def prepare_for_key(store: Store) -> None:
    """Let processes that have the key share a plain store with those that do not have it yet.

    Nothing is encrypted until `rotate_keys`. A store that is past this stage is left as it is.

    Args:
        store: The store, opened with its future key.

    Raises:
        StoreError: If it was opened with no key, or with the wrong one.
    """
    keyring = _keyring_of(store)

    def prepare(sql: Transaction) -> None:
        status = read_status(sql)
        if status is None or status.stage == "prepared":
            write_status(sql, keyring.status("prepared"))
        else:
            keyring.verify(status)

    await _transact(store, prepare)


async def rotate_keys(
    store: Store, on_progress: Callable[[Rotation], object] | None = None
) -> Rotation:
    """Encrypt all of a store under the newest key that it was opened with.

    Other processes can go on using the store if they have that key. Once this returns, the store
    needs no other. If it is interrupted, nothing is lost: call it again.

    Args:
        store: The store, opened with the new key first and then those that it is under now, if any.
        on_progress: Is called after each batch of rows.

    Returns:
        What was done.

    Raises:
        StoreError: If a key is missing, or a row is damaged. All the other rows are still done.

    Example:
        ```python
        async with open_store("runs.db", key=[new_key, old_key]) as store:
            await rotate_keys(store)
        ```
    """
    keyring = _keyring_of(store)
    await _transact(store, partial(_begin, keyring))
    settled = monotonic() + _MARGIN * statuses.RECHECK_SECONDS
    progress = Rotation(keyring.keys[0].id)
    while True:
        is_settled, before, faults = monotonic() >= settled, progress, list[StoreError]()
        for sweep in await _transact(store, partial(sweeps, keyring.keys), write=False):
            while not sweep.is_done:
                progress = await _advance(store, sweep, progress)
                if on_progress is not None:
                    on_progress(progress)
            faults += sweep.faults
        if is_settled and progress == before:
            break
        await anyio.sleep(max(settled - monotonic(), 0))
    await store.queue.run(FunctionJob(current_loop(), store.queue.database.scrub))
    if faults:
        raise StoreError(
            f"{faults[0]} It and {len(faults) - 1} more were left as they are, and all else is "
            "under the new key. Mend or delete them, and rotate again."
        )
    await _transact(store, partial(_finish, keyring))
    return progress


async def _advance(store: Store, sweep: Sweep, progress: Rotation) -> Rotation:
    batch = await _transact(store, sweep.next_batch, write=False)
    if batch is None:
        return progress

    def rewrite(sql: Transaction) -> tuple[int, int, list[StoreError]]:
        _check_still_ours(store.queue.keyring, sql)
        return sweep.rewrite(sql, batch)

    rows, plain_rows, faults = await _transact(store, rewrite)
    sweep.faults += faults
    return Rotation(progress.key, progress.rows + rows, progress.plain_rows + plain_rows)


def _begin(keyring: Keyring, sql: Transaction) -> None:
    """Make the newest key the store's, and retire all the others."""
    status, (newest, *older) = read_status(sql), keyring.keys
    if status is not None:
        keyring.verify(status)
    retired = {key.id for key in older}.union(status.retired if status else ()) - {newest.id}
    stage: Stage = "encrypted" if status and status.stage == "encrypted" else "encrypting"
    write_status(sql, keyring.status(stage, sorted(retired)))


def _finish(keyring: Keyring, sql: Transaction) -> None:
    write_status(sql, keyring.status("encrypted", _check_still_ours(keyring, sql)))


def _check_still_ours(keyring: Keyring, sql: Transaction) -> list[str]:
    """Raise if another rotation has taken over. Returns the ids of the retired keys."""
    status = read_status(sql)
    if status is None or status.key != keyring.keys[0].id:
        raise StoreError("Another rotation, to another key, has begun. This one has stopped.")
    return status.retired


def _keyring_of(store: Store) -> Keyring:
    if not store.queue.keyring.keys:
        raise StoreError(
            f"There is no key to encrypt the store with. Set {KEY_VARIABLE} to one, or to NEW,OLD "
            "to change keys. Make one with: stepstream keys new"
        )
    return store.queue.keyring


async def _transact(store: Store, work: Callable[[Transaction], T], write: bool = True) -> T:
    """Like `store.write`, but with no codec, and so whatever stage the store is at."""

    def transact() -> T:
        store.queue.keyring.expire()
        return store.queue.database.transact(work, write)

    return await store.queue.run(FunctionJob(current_loop(), transact))
