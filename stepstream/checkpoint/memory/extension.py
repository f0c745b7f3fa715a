"""Memory as an extension that every store has. It imports its hooks' code only to call it."""

from stepstream.checkpoint.memory.tables import ARRAYS, CLOCK, DELETIONS, ITEMS, VECTORS
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.extensions import StoreExtension, user_key


class MemoryTables(StoreExtension):
    name = "memory"
    tables = (ITEMS, DELETIONS, VECTORS, ARRAYS, CLOCK)

    def on_erase(self, sql: Transaction, user: str, limit: int) -> int:
        from stepstream.checkpoint.memory import removal

        return removal.erase(sql, user_key(user), limit)

    def on_expire(self, sql: Transaction, now: float, limit: int) -> int:
        from stepstream.checkpoint.memory import removal

        return removal.expire(sql, now, limit)
