"""The conformance suite on each kind of database. Between them they use both event loops."""

import pytest

from stepstream import open_store
from stepstream.testing import StoreConformance


class TestMemory(StoreConformance):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def connect(self):
        store = open_store(":memory:")
        return lambda: store


class TestSqlite(StoreConformance):
    @pytest.fixture
    def anyio_backend(self):
        return "trio"

    @pytest.fixture
    def connect(self, tmp_path):
        return lambda: open_store(tmp_path / "runs.db")


class TestPostgres(StoreConformance):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def connect(self, postgres_url):
        return lambda: open_store(postgres_url)

    @pytest.fixture
    async def peer(self, tmp_path):
        async with open_store(tmp_path / "peer.db") as peer:
            yield peer
