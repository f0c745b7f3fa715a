"""A graph in a real Streamlit script, which is run again, classes and all, at each interaction."""

import pytest

from tests.hosts.programs import report_of

pytestmark = pytest.mark.slow


def test_a_node_draws_uses_the_session_streams_and_may_stop_the_script():
    assert report_of("streamlit_user", "one", "two", "stop", "three") == [
        ["Reply 1", "Done", "one."],
        ["Reply 2", "Done", "one. two."],
        [],
        ["Reply 3", "Done", "one. two. stop. three."],
    ]
