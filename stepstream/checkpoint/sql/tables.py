"""The tables of a store, defined once for SQLite and PostgreSQL, and their upgrades.

This module only writes SQL. A database runs it in one transaction that keeps other openers out,
and stores the new format's number in that same transaction.

To change a table, edit `TABLES` or `INDEXES`, and add the step that makes the same change to
`UPGRADES`. A new column goes last, because that is where an upgrade puts it. A test checks that an
upgraded store and a new one end up alike.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from stepstream.checkpoint.format.records import FORMAT

Dialect = Literal["sqlite", "postgres"]
Step = Callable[[Dialect], list[str]]
"""One change to a store, as the statements that make it."""


class Sql(NamedTuple):
    """A piece of SQL as each database spells it. A database whose spelling is empty omits it."""

    sqlite: str = ""
    postgres: str = ""


def _spell(sql: Sql | str, dialect: Dialect) -> str:
    return sql if isinstance(sql, str) else getattr(sql, dialect)


TEXT = Sql("TEXT", "text")
ORDERED_TEXT = Sql("TEXT", 'text COLLATE "C"')  # sorts by its bytes, whatever the locale
SMALL_INTEGER = Sql("INTEGER", "integer")
INTEGER = Sql("INTEGER", "bigint")
SECONDS = Sql("REAL", "float8")
BYTES = Sql("BLOB", "bytea")


class Column(NamedTuple):
    type: Sql
    constraints: Sql | str = "NOT NULL"


def _optional(type: Sql) -> Column:
    return Column(type, "")


class Table(NamedTuple):
    columns: Mapping[str, Column]
    keys: Sql | str = ""
    """The constraints that span several columns."""
    options: Sql | str = ""


TABLES = {
    "stepstream_settings": Table(
        {"name": Column(TEXT, "PRIMARY KEY"), "value": Column(TEXT)},
        options=Sql(sqlite="WITHOUT ROWID"),
    ),
    "stepstream_threads": Table(
        {
            # The SHA-256 of the thread's id, because PostgreSQL cannot index a long id.
            "key": Column(Sql(postgres="bytea"), "PRIMARY KEY"),
            "thread": Column(TEXT, Sql("PRIMARY KEY", "NOT NULL")),
            "origin": Column(ORDERED_TEXT, "NOT NULL UNIQUE"),
            "created": Column(SECONDS),
            "updated": Column(SECONDS),
            "position": Column(INTEGER),
            "digest": Column(TEXT),
            "status": Column(TEXT),
            "reason": _optional(TEXT),
            "metadata": Column(TEXT),
            "owner": _optional(TEXT),
            "epoch": Column(INTEGER),
            "copied": Column(SMALL_INTEGER),
            "floor": Column(INTEGER),
            "backlog": Column(INTEGER),
            "snapshot_size": Column(INTEGER),
            "format": _optional(SMALL_INTEGER),
        }
    ),
    "stepstream_log": Table(
        {
            "xid": Column(
                Sql(postgres="bigint"), "NOT NULL DEFAULT pg_current_xact_id()::text::bigint"
            ),
            "seq": Column(INTEGER, Sql("PRIMARY KEY", "GENERATED ALWAYS AS IDENTITY")),
            "thread": Column(TEXT),
            "position": _optional(INTEGER),
            "kind": Column(TEXT),
            "status": Column(TEXT),
            "time": Column(SECONDS),
            "origin": Column(ORDERED_TEXT),
            "digest": Column(TEXT),
            "body": Column(BYTES),
        },
        keys=Sql("UNIQUE (origin, position)", "PRIMARY KEY (xid, seq), UNIQUE (origin, position)"),
    ),
    "stepstream_snapshots": Table(
        {
            "origin": Column(ORDERED_TEXT),
            "position": Column(INTEGER),
            "span": Column(INTEGER),
            "body": Column(BYTES),
        },
        keys="PRIMARY KEY (origin, position)",
    ),
    "stepstream_runs": Table(
        {
            "id": Column(TEXT, "PRIMARY KEY"),
            "graph": _optional(TEXT),
            "thread": _optional(TEXT),
            "thread_key": _optional(TEXT),
            "user_id": _optional(TEXT),
            "backend": _optional(TEXT),
            "created": _optional(SECONDS),
            "ended": _optional(SECONDS),
            "status": _optional(TEXT),
            "owner": _optional(TEXT),
            "cancel": _optional(SMALL_INTEGER),
            "began": _optional(INTEGER),
            "position": _optional(INTEGER),
            "request": _optional(BYTES),
            "input": _optional(BYTES),
            "outcome": _optional(BYTES),
            "tries": _optional(BYTES),
        }
    ),
    "stepstream_parts": Table(
        {
            "run": Column(TEXT),
            "number": Column(INTEGER),
            "seq": Column(INTEGER),
            "upto": Column(INTEGER),
            "has_values": Column(SMALL_INTEGER),
            "body": Column(BYTES),
        },
        keys=Sql("UNIQUE (run, number)", "PRIMARY KEY (run, number)"),
    ),
    "stepstream_tasks": Table(
        {
            "id": Column(TEXT, "PRIMARY KEY"),
            "run": Column(TEXT),
            "body": Column(BYTES),
            "tries": _optional(BYTES),
        }
    ),
    "stepstream_leases": Table(
        {
            "owner": Column(Sql(postgres="text"), "PRIMARY KEY"),
            "expires": Column(Sql(postgres="timestamptz")),
        }
    ),
    "stepstream_receipts": Table(
        {
            "owner": Column(Sql(postgres="text"), "PRIMARY KEY"),
            "number": Column(Sql(postgres="bigint")),
            "time": Column(Sql(postgres="timestamptz"), "NOT NULL DEFAULT now()"),
        }
    ),
}

INDEXES = {
    "stepstream_threads_by_age": "stepstream_threads (created, origin)",
    "stepstream_runs_by_thread": "stepstream_runs (thread_key, created)",
    "stepstream_runs_unfinished": "stepstream_runs (thread_key, created) WHERE ended IS NULL",
    "stepstream_runs_to_cancel": "stepstream_runs (cancel) WHERE ended IS NULL AND cancel = 1",
    "stepstream_runs_ended": "stepstream_runs (ended) WHERE ended IS NOT NULL",
    "stepstream_tasks_by_run": "stepstream_tasks (run)",
}


def _definition(table: str, name: str, dialect: Dialect) -> str:
    """A column as `CREATE TABLE` takes it, or nothing if this database has no such column."""
    type, constraints = (_spell(part, dialect) for part in TABLES[table].columns[name])
    return f"{name} {type} {constraints}".rstrip() if type else ""


def add_table(name: str) -> Step:
    def statements(dialect: Dialect) -> list[str]:
        table = TABLES[name]
        parts = [_definition(name, column, dialect) for column in table.columns]
        body = ", ".join(filter(None, [*parts, _spell(table.keys, dialect)]))
        return [f"CREATE TABLE {name} ({body}) {_spell(table.options, dialect)}"] if body else []

    return statements


def add_column(table: str, name: str) -> Step:
    def statements(dialect: Dialect) -> list[str]:
        column = _definition(table, name, dialect)
        return [f"ALTER TABLE {table} ADD COLUMN {column}"] if column else []

    return statements


def add_index(name: str) -> Step:
    return execute(f"CREATE INDEX {name} ON {INDEXES[name]}")


def execute(statement: Sql | str) -> Step:
    return lambda dialect: list(filter(None, [_spell(statement, dialect)]))


def _keep_older_writers_out(dialect: Dialect) -> list[str]:
    """A trigger that refuses a process of format 1 any thread that a later format has written.

    Such a process checked the format only when it opened the store. It may finish its own threads,
    but it would drop what it does not know of newer records. Every write to a thread, even taking
    its claim, inserts or replaces the thread's row, and format 1 leaves the column `format` out.
    """
    trigger = "CREATE TRIGGER stepstream_format BEFORE INSERT ON stepstream_threads FOR EACH ROW"
    is_newer = "EXISTS (SELECT 1 FROM stepstream_threads WHERE {0} = NEW.{0} AND format > 1)"
    message = "'a newer stepstream has written this thread, so upgrade stepstream to change it'"
    if dialect == "sqlite":
        return [
            f"{trigger} WHEN NEW.format IS NULL BEGIN "
            f"SELECT RAISE(ABORT, {message}) WHERE {is_newer.format('thread')}; END"
        ]
    return [
        "CREATE OR REPLACE FUNCTION stepstream_format() RETURNS trigger LANGUAGE plpgsql AS $$ "
        f"BEGIN IF {is_newer.format('key')} THEN RAISE {message}; END IF; RETURN NEW; END $$",
        f"{trigger} WHEN (NEW.format IS NULL) EXECUTE FUNCTION stepstream_format()",
    ]


# Escaped backslashes are set aside, as what follows one is no escape. See `tables.NUL_ESCAPE`.
_SUBSTITUTE_NULS = r"""
UPDATE stepstream_threads SET metadata = replace(
    replace(replace(metadata, E'\\\\', chr(1)), E'\\u0000', E'\\ufffd'), chr(1), E'\\\\'
) WHERE strpos(metadata, E'\\u0000') > 0
"""

UPGRADES: dict[int, list[Step]] = {
    2: [
        add_column("stepstream_threads", "format"),
        _keep_older_writers_out,
        add_column("stepstream_runs", "tries"),
        add_column("stepstream_tasks", "tries"),
        execute("DROP INDEX stepstream_runs_by_end"),
        add_index("stepstream_runs_unfinished"),
        add_index("stepstream_runs_to_cancel"),
        add_index("stepstream_runs_ended"),
        execute(Sql(postgres=_SUBSTITUTE_NULS)),
    ],
}
"""For each format, the steps that lead to it from the one before."""


def creation(dialect: Dialect) -> list[str]:
    """The statements that make the tables of a new store."""
    steps = [*map(add_table, TABLES), *map(add_index, INDEXES), _keep_older_writers_out]
    return [statement for step in steps for statement in step(dialect)]


def upgrade(dialect: Dialect, found: int) -> list[str]:
    """The statements that take a store from the format `found` to `FORMAT`."""
    steps = [step for number in range(found + 1, FORMAT + 1) for step in UPGRADES[number]]
    return [statement for step in steps for statement in step(dialect)]


def too_new(store: str, found: int) -> str:
    """The message for a store that a later version of stepstream has made or upgraded."""
    return (
        f"The store {store} has format {found}, which is newer than this stepstream's format "
        f"{FORMAT}. Upgrade stepstream to open it."
    )


def not_upgraded(store: str, found: int, cause: object, remedy: str) -> str:
    """The message for a store whose upgrade the database has refused."""
    return (
        f"The store {store} has format {found}, and could not be upgraded to format {FORMAT}: "
        f"{cause}. Nothing was changed. {remedy}"
    )
