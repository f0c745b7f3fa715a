from tests.runs.suite import Suite


class TestOnTemporal(Suite):
    pass
