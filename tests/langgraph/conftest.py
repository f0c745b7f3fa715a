import pytest

from stepstream import open_store
from stepstream.langgraph import Saver
from tests.checkpoint.conftest import where  # noqa: F401
from tests.servers import postgres_url  # noqa: F401


@pytest.fixture
def anyio_backend():
    return "asyncio"  # LangGraph runs on no other


@pytest.fixture
def saver():
    store = open_store(":memory:")
    with store.sync:
        yield Saver(store)
