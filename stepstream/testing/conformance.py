"""The conformance suite, and the fixtures that its tests share."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack

import pytest

from stepstream.checkpoint import Store, open_store
from stepstream.testing.applying import ApplyTests
from stepstream.testing.feed import FeedTests
from stepstream.testing.listing import ListingTests
from stepstream.testing.replicating import ReplicationTests
from stepstream.testing.upkeep import UpkeepTests
from stepstream.testing.workload import Pair
from stepstream.testing.writers import WriterTests


@pytest.mark.anyio
class StoreConformance(
    WriterTests, ListingTests, UpkeepTests, FeedTests, ApplyTests, ReplicationTests
):
    """Subclass this under a name that starts with `Test`, and override the fixture `connect`."""

    @pytest.fixture
    def connect(self) -> Callable[[], Store]:
        """A function that opens a new store, each time on this test's own, empty database.

        If the database admits only one store, return that one each time.
        """
        raise NotImplementedError("Override the fixture `connect` to open your store.")

    @pytest.fixture
    async def peer(self) -> AsyncIterator[Store]:
        """An empty store on another database, to replicate to and from."""
        async with open_store(":memory:") as peer:
            yield peer

    @pytest.fixture
    async def store(self, connect: Callable[[], Store]) -> AsyncIterator[Store]:
        async with connect() as store:
            yield store

    @pytest.fixture
    async def rival(self, connect: Callable[[], Store], store: Store) -> AsyncIterator[Store]:
        """A second store on the database of `store`, which stands for another process."""
        async with AsyncExitStack() as stack:
            if (rival := connect()) is not store:
                # Stores of one process settle conflicts in memory if they see that they share a
                # database. Hiding that leaves it to the database, which is what is under test.
                rival.queue.database.identity = object()
                await stack.enter_async_context(rival)
            yield rival

    @pytest.fixture(params=["as source", "as target"])
    def pair(self, request: pytest.FixtureRequest, store: Store, peer: Store) -> Pair:
        return Pair(store, peer) if request.param == "as source" else Pair(peer, store)
