"""The tests that every store must pass. They need pytest, and run on anyio's plugin for it."""

import pytest

_TESTS = ("applying", "feed", "listing", "replicating", "upkeep", "writers")
pytest.register_assert_rewrite(*(f"{__name__}.{module}" for module in _TESTS))

from stepstream.testing.conformance import StoreConformance  # noqa: E402 - only after that

__all__ = ["StoreConformance"]
