"""Gives the tables that an upgrade adds the owner and the grants that the store's others have.

Otherwise a role that could use the store before the upgrade could no longer delete a thread. The
tables of an application's own extensions are left alone: who may read those is its decision.
"""

from collections.abc import Sequence

from stepstream.checkpoint.backends.postgres.wire import Statement, Wire
from stepstream.checkpoint.bundled import BUNDLED
from stepstream.checkpoint.sql.definitions import TableSet
from stepstream.checkpoint.sql.tables import TABLES

# A table that has never had a grant has no list, and its owner may do everything.
_GRANTS = """
SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
    is_grantable
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE oid = 'stepstream_threads'::regclass
"""
# PostgreSQL gives a table away only to a role that this one can become, and that could create it.
_HEIR = """
SELECT relowner::regrole::text FROM pg_class WHERE oid = 'stepstream_threads'::regclass
AND pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relowner, relnamespace, 'CREATE')
"""


def missing_tables(wire: Wire, extensions: Sequence[TableSet]) -> list[str]:
    """The names of those of stepstream's own tables that do not exist."""
    bundled = (table for extension in extensions[: len(BUNDLED)] for table in extension.tables)
    return [table.name for table in (*TABLES, *bundled) if not _exists(wire, table.name)]


def copy_grants(wire: Wire, tables: Sequence[str]) -> None:
    """Make those of `tables` that exist now as open to each role as `stepstream_threads` is."""
    created = [table for table in tables if _exists(wire, table)]
    if not created:
        return
    statements = [
        f"GRANT {privilege} ON {', '.join(created)} TO {role}"
        + (" WITH GRANT OPTION" if is_grantable else "")
        for privilege, role, is_grantable in wire.run(_GRANTS)
    ]
    for (owner,) in wire.run(_HEIR):
        statements += [f"ALTER TABLE {table} OWNER TO {owner}" for table in created]
    wire.exchange([*map(Statement, statements)])


def _exists(wire: Wire, table: str) -> bool:
    return wire.run("SELECT to_regclass(?::text)::text", table)[0][0] is not None
