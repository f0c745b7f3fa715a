import pytest

from tests.servers import postgres_url as postgres_url

from .suite import Core


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def location(postgres_url):
    return postgres_url


class TestOnPostgres(Core):
    pass
