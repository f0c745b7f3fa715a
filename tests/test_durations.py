"""Durations are read from text, and a bad one is an error that shows a good one."""

from datetime import timedelta

import pytest

from stepstream import GraphError
from stepstream.extend import check_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"), [("30d", 2_592_000), ("1h30m", 5400), ("1.5s", 1.5), ("2w", 1_209_600)]
)
def test_a_duration_is_numbers_with_units(text, seconds):
    assert check_duration(parse_duration(text), "idle") == seconds


@pytest.mark.parametrize("text", ["", "30", "0d", "-1d", "1M", "d", "1 day", "9" * 30 + "d", 30])
def test_bad_text_is_shown_a_good_duration(text):
    with pytest.raises(GraphError, match=r"is not a duration.*such as 30d"):
        parse_duration(text)


@pytest.mark.parametrize("given", [30, "30d", None, timedelta(), timedelta(days=-1)])
def test_a_bad_argument_is_shown_a_good_one(given):
    with pytest.raises(GraphError, match=r"idle must be .* such as timedelta\(days=30\)"):
        check_duration(given, "idle")
