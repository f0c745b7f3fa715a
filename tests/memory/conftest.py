import pytest

from stepstream import open_store
from stepstream.checkpoint import new_key
from tests.servers import postgres_url  # noqa: F401


@pytest.fixture(params=["sqlite", "encrypted", "postgres"])
def options(request, tmp_path):
    """What `open_store` takes, for a new store of each kind."""
    if request.param == "postgres":
        return {"where": request.getfixturevalue("postgres_url")}
    return {"where": tmp_path / "runs.db", "key": new_key() if request.param != "sqlite" else []}


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the store's thread does the work. `test_nodes` runs under both loops


@pytest.fixture
async def store(options):
    async with open_store(**options) as opened:
        yield opened


@pytest.fixture
async def memory():
    async with open_store(":memory:") as opened:
        yield opened.memory
