"""Lists a thread's runs a page at a time, newest first.

A cursor holds the place of a page's last run in that order, and not merely its id. So it still
works once that run has expired, and runs that start meanwhile do not shift the later pages.
"""

import re
from itertools import accumulate

from stepstream import Store
from stepstream.checkpoint import Transaction
from stepstream.extend import thread_key, to_column
from stepstream.runs import rows
from stepstream.runs.errors import InputError
from stepstream.runs.rows import RunInfo

_CURSOR = re.compile(r"([0-9]{1,12}\.[0-9]{1,20})_([0-9a-f]{1,64})")


async def page_of_runs(
    store: Store, thread: str, user: str | None, *, after: str | None, limit: int, max_bytes: int
) -> tuple[list[RunInfo], str | None]:
    """Read one page of the runs of a thread that are still kept.

    Args:
        store: The store that has the runs.
        thread: The thread's id.
        user: Whose runs to list. None lists everyone's.
        after: The cursor that came with the page before, or None for the first page.
        limit: The most runs on the page, at least 1.
        max_bytes: The most stored bytes on the page. A run holds its interrupts, which can be
            large. The first run is listed whatever its size, so that paging always ends.

    Returns:
        The runs, and the cursor of the next page, or None if this is the last.

    Raises:
        InputError: `after` is not a cursor.
    """
    conditions = ["thread_key = ?"]
    parameters: list[object] = [thread_key(thread)]
    if user is not None:
        conditions.append("user_id = ?")
        parameters.append(to_column(user))
    if after is not None:
        conditions.append("(created, id) < (?, ?)")
        parameters += _place_in(after)
    newest = f"{' AND '.join(conditions)} ORDER BY created DESC, id DESC LIMIT ?"

    def read(sql: Transaction) -> tuple[list[RunInfo], str | None]:
        size = "coalesce(length(outcome), 0) + length(request)"
        sizes = sql.run(
            f"SELECT {size} FROM stepstream_runs WHERE {newest}", *parameters, limit + 1
        )
        totals = accumulate(length for (length,) in sizes[:limit])
        count = max(sum(total <= max_bytes for total in totals), 1)
        runs = [row.info() for row in rows.select(sql, newest, *parameters, count)]
        has_more = bool(runs) and len(sizes) > count
        return runs, f"{runs[-1].created!r}_{runs[-1].run}" if has_more else None

    return await store.read(read)


def _place_in(cursor: str) -> tuple[float, str]:
    found = _CURSOR.fullmatch(cursor)
    if found is None:
        raise InputError(f"`after` must be the `cursor` of a page of runs, not {cursor!r}.")
    return float(found[1]), found[2]
