import gc

import pytest

from stepstream import open_store


@pytest.fixture(autouse=True)
def _no_garbage_collector():
    """A run must stop without the help of a collection that happens to come by."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
async def store():
    async with open_store(":memory:") as opened:
        yield opened
