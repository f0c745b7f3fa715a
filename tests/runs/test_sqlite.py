from .suite import Suite


class TestOnSqlite(Suite):
    pass
