import pytest

from tests.checkpoint.postgres.relay import Relay
from tests.servers import PgBouncer, postgres_server, postgres_url  # noqa: F401


@pytest.fixture
def anyio_backend():
    """One event loop is enough for most: the store's own thread does the work."""
    return "asyncio"


@pytest.fixture
def pooled_url(postgres_server, postgres_url):  # noqa: F811
    """The database of `postgres_url`, through PgBouncer in transaction mode."""
    with PgBouncer(postgres_server) as pooler:
        yield pooler.url(postgres_url.rpartition("/")[2])


@pytest.fixture
def relay(postgres_url):  # noqa: F811
    with Relay(postgres_url) as relay:
        yield relay
