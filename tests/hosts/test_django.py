"""Graphs in the views of a real Django site, with `ATOMIC_REQUESTS`."""

import pytest

from tests.hosts.programs import report_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return report_of("django_site", tmp_path_factory.mktemp("site"))


def test_nodes_routers_and_reducers_are_in_the_requests_transaction(site):
    assert site["/invoked"] == {"body": {"seen": [["ordered", 2], ["ordered", 3]]}, "orders": 3}


def test_a_request_that_fails_rolls_back_what_its_nodes_wrote(site):
    failure = "The request fails after its graph has written."
    assert site["/invoked?fail"] == {"body": failure, "orders": 0}


def test_a_streams_reader_and_its_nodes_share_that_transaction(site):
    assert site["/streamed"] == {"body": {"counts": [[2, 2], [3, 3]]}, "orders": 3}


def test_a_streaming_response_may_run_nodes_that_query(site):
    assert site["/streaming"] == {"body": "123", "orders": 3}


def test_workers_leave_no_connection_open(site):
    assert site["/parallel"]["body"] == {"counts": [0] * 3, "open": [False] * 3, "own": True}
