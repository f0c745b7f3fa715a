"""The extensions that every store has, whether or not its process uses them.

Any process may be the one that creates a store, upgrades it or deletes a thread, and it must do the
whole job. Most of these belong to packages above this one, so they are named and not imported.
Each is a small module of definitions, which imports nothing else of its package.
"""

BUNDLED = (
    "stepstream.runs.tables:RunTables",
    "stepstream.runs.tables:ScheduleTables",
    "stepstream.checkpoint.memory.extension:MemoryTables",
    "stepstream.engine.cache.tables:CacheTables",
)
"""The class of each, after its module."""

IN_FORMAT_1 = {"runs": 1}
"""The version of each whose tables a store of format 1 has. That format does not record them."""
