"""The SQLite database: one file in WAL mode, or a private database in memory.

files        makes the store's file, and gives the files beside it the same mode
connection   one connection, which is closed for each fork and takes turns at writing
inheritance  protects a forked child that has inherited somebody else's connection
client       the aiosqlite thread in which a connection works
schema       checks SQLite and the file, and creates or upgrades the tables
owners       shows other processes that this store is alive
scrubbing    clears deleted rows out of the files, once no reader needs them
transaction  the statements of a transaction
database     puts these together
"""

from stepstream.checkpoint.backends.sqlite.database import MEMORY, SqliteDatabase

__all__ = ["MEMORY", "SqliteDatabase"]
