import os

import pytest

from stepstream.runs.temporal import Temporal
from tests.runs.suite import Suite

pytestmark = pytest.mark.slow


@pytest.fixture
def temporal(temporal_server):
    """Workers close so often here that a run can be sent to one just as it stops polling."""
    queue = os.urandom(6).hex()
    return Temporal(temporal_server.address, task_queue=queue, lost_after=2, timeout=30)


class TestOnTemporal(Suite):
    pass
