"""Blocking calls, stores and models in a process that gevent has patched."""

import pytest

from tests.hosts.programs import report_of
from tests.llm.provider import Provider
from tests.servers import postgres_server, postgres_url  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("patched", "database"), [("early", "sqlite"), ("late", "sqlite"), ("early", "postgres")]
)
def test_greenlets_run_graphs_side_by_side(patched, database, tmp_path, request):
    store = (
        tmp_path / "runs.db" if database == "sqlite" else request.getfixturevalue("postgres_url")
    )
    with Provider() as provider:
        provider.script("Hel", "lo")
        report = report_of("gevent_worker", patched, store, provider.url)
    assert report == {
        "keeps its greenlet": [True] * 5,
        "streams": ["abc"] * 5,
        "threads": 15,
        "overlaps": [0, 1],
        "times out": "completed",
        "chats": ["Hel", "lo", ""],
        "forks": [True, 0],
    }
