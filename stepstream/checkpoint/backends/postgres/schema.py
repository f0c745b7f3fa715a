"""Creates or upgrades the tables, or checks that those which exist can be used."""

import secrets
from collections.abc import Sequence

from stepstream.checkpoint.backends.postgres.grants import copy_grants, missing_tables
from stepstream.checkpoint.backends.postgres.locks import BEGIN_WRITING, COMMIT, LOCK_SCHEMA
from stepstream.checkpoint.backends.postgres.wire import Blocked, Refused, Statement, Wire
from stepstream.checkpoint.commit.queue import Unavailable
from stepstream.checkpoint.format.records import FORMAT
from stepstream.checkpoint.sql.definitions import TableSet
from stepstream.checkpoint.sql.migration import READ_REGISTRATIONS, Migration, too_new

_OLDEST_SERVER = 13  # for 64-bit transaction ids
# What an upgrade creates goes in the tables' schema, which need not be the first on the path.
_BESIDE_THE_TABLES = Statement(
    "SELECT set_config('search_path', relnamespace::regnamespace::text, true) "
    "FROM pg_class WHERE oid = 'stepstream_settings'::regclass"
)
_DENIED_STATE = "42501"  # the role lacks a privilege, or does not own the table
_WHO_MAY_UPGRADE = "With the URL of a role that owns its tables, on the primary"


def prepare(wire: Wire, name: str, extensions: Sequence[TableSet]) -> None:
    """Make the database fit for a store. This can be repeated, and run by many at once."""
    _check_server(wire, name)
    if not _has_tables(wire):
        wire.exchange([*BEGIN_WRITING, LOCK_SCHEMA])
        if not _has_tables(wire):  # another process may have come first
            _create(wire, Migration(name, extensions))
        wire.exchange([COMMIT])
    if _migration(wire, name, extensions).is_needed:
        _upgrade(wire, name, extensions)
    _adopt_restored_log(wire)


def _has_tables(wire: Wire) -> bool:
    """Whether any schema on the search path has them, since that is where statements look."""
    statement = (
        "SELECT 1 FROM pg_tables WHERE schemaname = ANY(current_schemas(false)) AND tablename = ?"
    )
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


def _format(wire: Wire, name: str) -> int:
    found = wire.run("SELECT value::int FROM stepstream_settings WHERE name = 'format'")
    if not found or found[0][0] < 1:
        raise Unavailable(f"The store {name} is damaged: stepstream_settings names no format.")
    if found[0][0] > FORMAT:
        raise Unavailable(too_new(name, found[0][0]))
    return int(found[0][0])


def _migration(wire: Wire, name: str, extensions: Sequence[TableSet]) -> Migration:
    return Migration(name, extensions, _format(wire, name), wire.run(READ_REGISTRATIONS))


def _create(wire: Wire, migration: Migration) -> None:
    settings = "INSERT INTO stepstream_settings VALUES ('id', ?), ('format', ?)"
    identify = Statement(settings, [secrets.token_hex(8), str(FORMAT)])
    wire.exchange([*map(Statement, migration.statements("postgres")), identify])


def _upgrade(wire: Wire, name: str, extensions: Sequence[TableSet]) -> None:
    wire.exchange([*BEGIN_WRITING, LOCK_SCHEMA])
    migration = _migration(wire, name, extensions)  # again: another process may have come first
    if migration.is_needed:
        steps = map(Statement, migration.statements("postgres"))
        number = "UPDATE stepstream_settings SET value = ? WHERE name = 'format'"
        last = Statement(number, [str(FORMAT)], is_bulk=True)
        try:
            wire.exchange([_BESIDE_THE_TABLES])
            added = missing_tables(wire, extensions)
            wire.exchange([*steps, last])
            copy_grants(wire, added)
        except Blocked:
            raise  # the tables are in use, and the caller tries again
        except Refused as error:
            if error.state != _DENIED_STATE:
                raise Unavailable(migration.failure(error)) from None
            raise Unavailable(migration.denial(error, _WHO_MAY_UPGRADE, "URL")) from None
    wire.exchange([COMMIT])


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
        renumber = Statement("UPDATE stepstream_log SET xid = 1", is_bulk=True)
        rename = "UPDATE stepstream_settings SET value = ? WHERE name = 'id'"
        wire.exchange([*BEGIN_WRITING, Statement(rename, [secrets.token_hex(8)]), renumber])
        wire.exchange([COMMIT])
