"""Drops the markers of deletions once followers have had time to read them.

Otherwise a store that expires its threads would still grow by a row for each, for good. The store
remembers how far it has come, so that a follower which was away for too long can be told.
"""

from stepstream.checkpoint.sql.database import Transaction

MARKER_DAYS = 90
_KEEP_SECONDS = MARKER_DAYS * 24 * 60 * 60
_SETTING = "markers_dropped"
_MARKERS = "FROM stepstream_log WHERE kind = 'delete'"


def drop_old(sql: Transaction, now: float, limit: int) -> int:
    """Drop up to `limit` of the first markers in the feed, if they are old. Returns how many."""
    found = sql.run(f"SELECT seq, time {_MARKERS} ORDER BY seq LIMIT ?", limit + 1)
    # The last marker always stays. If it were the log's last row, SQLite would give its `seq` to
    # the next record, which a follower that has read the marker would then skip.
    count = 0
    while count < len(found) - 1 and found[count][1] < now - _KEEP_SECONDS:
        count += 1
    if count:
        sql.run(f"DELETE {_MARKERS} AND seq <= ?", found[count - 1][0])
        latest = max(dropped_until(sql), *(time for _, time in found[:count]))
        sql.insert("stepstream_settings", ("name", "value"), [(_SETTING, repr(latest))], "name")
    return count


def dropped_until(sql: Transaction) -> float:
    """The time of the latest deletion whose marker is gone, or 0."""
    found = sql.run("SELECT value FROM stepstream_settings WHERE name = ?", _SETTING)
    return float(found[0][0]) if found else 0.0
