"""The tables of memory. Every store imports this module, so it holds only definitions.

Each change takes a *stamp* from `CLOCK`: a count of microseconds that never repeats or goes back
within a store. A row's `seq` is the stamp under which this store wrote it, and so its place in the
feed. Its `version` is the stamp that it got in the store where the change was first made. Of two
changes to one item, the higher version wins, and a deletion wins a tie.
"""

from stepstream.checkpoint.sql.definitions import (
    BYTES,
    FLOAT,
    INTEGER,
    ORDERED_TEXT,
    SMALL_INTEGER,
    Column,
    Sql,
    Table,
)

IS_LISTED = "version > 0"
"""True of every item. It keeps the index for listings from all statements that do not say it.

Until PostgreSQL has statistics, it would use that index to find one key, by reading the namespace.
"""

_ADDRESS = dict.fromkeys(("owner", "namespace", "key"), Column(ORDERED_TEXT))

# On SQLite, rows are kept in the order of `seq`, and a new value is a new row at the end. Rows in
# the order of their keys would be moved as pages split, and leave copies that no deletion reaches.
ITEMS = Table(
    "stepstream_memory",
    {
        "seq": Column(INTEGER, Sql("PRIMARY KEY", "NOT NULL UNIQUE")),
        **_ADDRESS,
        "version": Column(INTEGER),
        "created": Column(FLOAT),
        "updated": Column(FLOAT),
        "expires": Column(FLOAT, ""),
        "lifetime": Column(FLOAT, ""),  # its time to live in seconds, for prolonging it
        "body": Column(BYTES, is_body=True),
    },
    keys=Sql("UNIQUE (owner, namespace, key)", "PRIMARY KEY (owner, namespace, key)"),
    indexes={
        "stepstream_memory_in_order": f"(owner, namespace, created, key) WHERE {IS_LISTED}",
        "stepstream_memory_expiring": "(expires) WHERE expires IS NOT NULL",
    },
)
DELETIONS = Table(
    "stepstream_memory_deletions",
    {**_ADDRESS, "version": Column(INTEGER), "seq": Column(INTEGER, "NOT NULL UNIQUE")},
    keys="PRIMARY KEY (owner, namespace, key)",
)
"""The latest deletion of each item, for replicas. An empty namespace stands for all an owner's."""

VECTORS = Table(
    "stepstream_memory_vectors",
    {
        "seq": Column(INTEGER),
        "dimensions": Column(SMALL_INTEGER),
        "vector": Column(BYTES, "", is_body=True),
    },
    keys="PRIMARY KEY (seq, dimensions)",
)
"""Each item's vector, by the item's `seq`. Null says that the item has no text to embed."""

ARRAYS = Table(
    "stepstream_memory_arrays",
    {
        "seq": Column(INTEGER),
        "dimensions": Column(SMALL_INTEGER),
        "vector": Column(Sql(postgres="real[]"), ""),
        "mark": Column(BYTES, is_body=True),
    },
    keys="PRIMARY KEY (seq, dimensions)",
    is_cache=True,
)
"""In a plain PostgreSQL store, the vectors again, in a type that pgvector can read.

`mark` is an empty body. Being plain, it has a rotation drop the row as the store is encrypted.
"""

CLOCK = Table(
    "stepstream_memory_clock",
    {"id": Column(SMALL_INTEGER, "PRIMARY KEY"), "latest": Column(INTEGER)},
)
"""One row, with the latest stamp. Every writer updates it first, which keeps writers apart."""
