"""Creates the tables, or checks that those which exist can be used."""

import secrets

from stepstream.checkpoint.lane import Unavailable
from stepstream.checkpoint.postgres.locks import BEGIN_WRITING, COMMIT, LOCK_SCHEMA
from stepstream.checkpoint.postgres.wire import Statement, Wire
from stepstream.checkpoint.records import FORMAT

_OLDEST_SERVER = 13  # for 64-bit transaction ids

TABLES = {
    "stepstream_settings": {"name": "text PRIMARY KEY", "value": "text NOT NULL"},
    "stepstream_threads": {
        "key": "bytea PRIMARY KEY",  # the id's SHA-256: an index cannot hold a long id
        "thread": "text NOT NULL",
        "origin": 'text COLLATE "C" NOT NULL UNIQUE',
        "created": "float8 NOT NULL",
        "updated": "float8 NOT NULL",
        "position": "bigint NOT NULL",
        "digest": "text NOT NULL",
        "status": "text NOT NULL",
        "reason": "text",
        "metadata": "text NOT NULL",
        "owner": "text",
        "epoch": "bigint NOT NULL",
        "copied": "integer NOT NULL",
        "floor": "bigint NOT NULL",
        "backlog": "bigint NOT NULL",
        "snapshot_size": "bigint NOT NULL",
    },
    "stepstream_log": {
        "xid": "bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint",
        "seq": "bigint GENERATED ALWAYS AS IDENTITY",
        "thread": "text NOT NULL",
        "position": "bigint",
        "kind": "text NOT NULL",
        "status": "text NOT NULL",
        "time": "float8 NOT NULL",
        "origin": 'text COLLATE "C" NOT NULL',
        "digest": "text NOT NULL",
        "body": "bytea NOT NULL",
    },
    "stepstream_snapshots": {
        "origin": 'text COLLATE "C" NOT NULL',
        "position": "bigint NOT NULL",
        "span": "bigint NOT NULL",
        "body": "bytea NOT NULL",
    },
    "stepstream_runs": {
        "id": "text PRIMARY KEY",
        "graph": "text",
        "thread": "text",
        "thread_key": "text",
        "user_id": "text",
        "backend": "text",
        "created": "float8",
        "ended": "float8",
        "status": "text",
        "owner": "text",
        "cancel": "integer",
        "began": "bigint",
        "position": "bigint",
        "request": "bytea",
        "input": "bytea",
        "outcome": "bytea",
    },
    "stepstream_parts": {
        "run": "text NOT NULL",
        "number": "bigint NOT NULL",
        "seq": "bigint NOT NULL",
        "upto": "bigint NOT NULL",
        "has_values": "integer NOT NULL",
        "body": "bytea NOT NULL",
    },
    "stepstream_tasks": {
        "id": "text PRIMARY KEY",
        "run": "text NOT NULL",
        "body": "bytea NOT NULL",
    },
    "stepstream_leases": {"owner": "text PRIMARY KEY", "expires": "timestamptz NOT NULL"},
    "stepstream_receipts": {
        "owner": "text PRIMARY KEY",
        "number": "bigint NOT NULL",
        "time": "timestamptz NOT NULL DEFAULT now()",
    },
}
_INDEXES = (
    "CREATE INDEX stepstream_threads_by_age ON stepstream_threads (created, origin)",
    "ALTER TABLE stepstream_log ADD PRIMARY KEY (xid, seq), ADD UNIQUE (origin, position)",
    "ALTER TABLE stepstream_snapshots ADD PRIMARY KEY (origin, position)",
    "CREATE INDEX stepstream_runs_by_thread ON stepstream_runs (thread_key, created)",
    "CREATE INDEX stepstream_runs_by_end ON stepstream_runs (ended)",
    "ALTER TABLE stepstream_parts ADD PRIMARY KEY (run, number)",
    "CREATE INDEX stepstream_tasks_by_run ON stepstream_tasks (run)",
)


def prepare(wire: Wire, name: str) -> None:
    """Make the database fit for a store. This can be repeated, and run by many at once."""
    _check_server(wire, name)
    if not _has_tables(wire):
        wire.exchange([*BEGIN_WRITING, LOCK_SCHEMA])
        if not _has_tables(wire):  # another process may have come first
            _create(wire)
        wire.exchange([COMMIT])
    _check_format(wire, name)
    _adopt_restored_log(wire)


def _has_tables(wire: Wire) -> bool:
    statement = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
    return bool(wire.run(statement, "stepstream_settings"))


def _check_server(wire: Wire, name: str) -> None:
    [(version, encoding)] = wire.run(
        "SELECT current_setting('server_version_num')::int, current_setting('server_encoding')"
    )
    if version // 10_000 < _OLDEST_SERVER:
        raise Unavailable(f"The store {name} needs PostgreSQL {_OLDEST_SERVER} or later.")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise Unavailable(
            f"The store {name} is in a database with the encoding {encoding}, which cannot hold "
            "all text. Create one with ENCODING 'UTF8'."
        )


def _check_format(wire: Wire, name: str) -> None:
    found = wire.run("SELECT value::int FROM stepstream_settings WHERE name = 'format'")
    if not found:
        raise Unavailable(f"The store {name} is damaged: stepstream_settings names no format.")
    if found[0][0] > FORMAT:
        raise Unavailable(
            f"The store {name} has format {found[0][0]}, which is newer than this "
            f"stepstream's format {FORMAT}. Upgrade stepstream to open it."
        )


def _create(wire: Wire) -> None:
    tables = [
        f"CREATE TABLE {table} ({', '.join(map(' '.join, columns.items()))})"
        for table, columns in TABLES.items()
    ]
    settings = "INSERT INTO stepstream_settings VALUES ('id', ?), ('format', ?)"
    identify = Statement(settings, [secrets.token_hex(8), str(FORMAT)])
    wire.exchange([*map(Statement, [*tables, *_INDEXES]), identify])


def _adopt_restored_log(wire: Wire) -> None:
    """Renumber a log that was restored from a dump of a cluster with higher transaction ids.

    New records would come before its rows in the feed. With a new id for the store, its followers
    drop their cursors and read the feed again.
    """
    [(is_ahead,)] = wire.run(
        "SELECT max(xid) >= pg_snapshot_xmax(pg_current_snapshot())::text::bigint "
        "FROM stepstream_log"
    )
    if is_ahead:
        renumber = Statement("UPDATE stepstream_log SET xid = 1")
        rename = "UPDATE stepstream_settings SET value = ? WHERE name = 'id'"
        wire.exchange([*BEGIN_WRITING, renumber, Statement(rename, [secrets.token_hex(8)]), COMMIT])
