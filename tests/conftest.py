"""Every async test runs twice, under asyncio and trio, and `reloading` checks its stored runs."""

import signal

import pytest
from hypothesis import HealthCheck, settings

from stepstream import open_store
from tests.reloading import pytest_runtest_call  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts its background jobs with SIGINT ignored, and the programs that tests interrupt
# would inherit that. A handler is not inherited, so with one here they start with the default.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.default_int_handler)  # by which tests crash their servers


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
async def store(tmp_path):
    async with open_store(tmp_path / "runs.db") as opened:
        yield opened
