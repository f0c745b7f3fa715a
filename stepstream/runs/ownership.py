"""The guards that keep a request to the threads that are its to use. See `GuardedStore`."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, json

from stepstream.checkpoint import Guard, ThreadInfo, Transaction, cursor_of
from stepstream.extend import ThreadRow
from stepstream.runs.errors import NotFoundError, no_thread
from stepstream.runs.rows import OWNER, RunRow


class _Owned(Struct):
    """The one key of a thread's metadata that is read here. The others are skipped, not built."""

    owner: Any = None


def owned_by(user: str | None) -> Guard:
    """Treats the threads of others as missing. None is no user in particular, and reaches all."""

    def guard(_: Transaction, thread: str, row: ThreadRow | None) -> None:
        if user is None or row is None:
            return
        if json.decode(row.metadata, type=_Owned).owner != user:
            raise no_thread(thread)

    return guard


def matching(where: Mapping[str, Any]) -> Guard:
    """Treats a thread as missing unless its metadata `matches` a filter."""

    def guard(_: Transaction, thread: str, row: ThreadRow | None) -> None:
        if where and row is not None and not matches(where, json.decode(row.metadata)):
            raise no_thread(thread)

    return guard


def matches(where: Mapping[str, Any], metadata: Mapping[str, Any]) -> bool:
    """Whether `metadata` passes every test of a filter. An empty filter passes everything.

    A key's test is the value that it must have, `{"$eq": value}` likewise, or `{"$contains": item}`
    for a list that must have that item, or each of a list of items. Any other operator fails.
    """
    return all(key in metadata and _passes(metadata[key], test) for key, test in where.items())


def _passes(value: Any, test: Any) -> bool:
    if not isinstance(test, Mapping):
        return _is_same(value, test)
    if test.keys() == {"$eq"}:
        return _is_same(value, test["$eq"])
    if test.keys() == {"$contains"} and isinstance(value, list):
        wanted = test["$contains"] if isinstance(test["$contains"], list) else [test["$contains"]]
        return all(any(_is_same(item, each) for item in value) for each in wanted)
    return False


def _is_same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def filter_of(run: RunRow) -> Mapping[str, Any]:
    """The filter that a thread must pass for `run` to have it."""
    where = run.asked.terms.where
    if where is not None:
        return where
    return {} if run.user_id is None else {OWNER: run.user_id}


def same_thread(info: ThreadInfo) -> Guard:
    """Treats the thread of `info` as missing once it is deleted, even if its id is used again."""

    def guard(_: Transaction, thread: str, row: ThreadRow | None) -> None:
        if thread == info.thread and (row is None or cursor_of(row) != info.cursor):
            raise no_thread(thread)

    return guard


def run_exists(run: str, created: float) -> Guard:
    """Refuses any thread once this run is gone.

    A thread's runs are deleted with it. So while a run exists, its thread is the one it ran on.
    """

    def guard(sql: Transaction, _: str, __: ThreadRow | None) -> None:
        if not sql.run("SELECT 1 FROM stepstream_runs WHERE id = ? AND created = ?", run, created):
            raise NotFoundError(f"There is no run {run!r}.")

    return guard
