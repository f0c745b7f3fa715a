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
    """The tests that a store on any database must pass, under asyncio and under trio.

    Subclass this under a name that starts with `Test`, and override the fixture `connect`. The
    tests cover one writer to a thread, listing, history, upkeep, the feed, `apply` and `replicate`.
    They run in one process, so test crashes yourself.

    Example:
        ```python
        class TestMyStore(StoreConformance):
            @pytest.fixture
            def connect(self, empty_database_url):
                return lambda: Store(MyDatabase(empty_database_url))
        ```
    """

    @pytest.fixture
    def connect(self) -> Callable[[], Store]:
        """Override this fixture to say how a store is opened on the database under test.

        Returns:
            A function that opens a new store, each time on this test's own, empty database. If the
            database admits only one store, it gives that one each time.

        Raises:
            NotImplementedError: If it is not overridden.
        """
        raise NotImplementedError("Override the fixture `connect` to open your store.")

    @pytest.fixture
    async def peer(self) -> AsyncIterator[Store]:
        """An empty store on another database, to replicate to and from."""
        async with open_store(":memory:") as peer:
            yield peer

    @pytest.fixture
    async def store(self, connect: Callable[[], Store]) -> AsyncIterator[Store]:
        """The store under test, which is closed afterwards.

        Args:
            connect: The fixture that opens it.
        """
        async with connect() as store:
            yield store

    @pytest.fixture
    async def rival(self, connect: Callable[[], Store], store: Store) -> AsyncIterator[Store]:
        """A second store on the same database, which stands for another process.

        Args:
            connect: The fixture that opens it.
            store: The store under test.
        """
        async with AsyncExitStack() as stack:
            rival = connect()
            if rival is not store:
                # Stores of one process settle conflicts in memory if they see that they share a
                # database. Hiding that leaves it to the database, which is what is under test.
                rival.queue.database.identity = object()
                await stack.enter_async_context(rival)
            yield rival

    @pytest.fixture(params=["as source", "as target"])
    def pair(self, request: pytest.FixtureRequest, store: Store, peer: Store) -> Pair:
        """The store under test and its peer, once with each as the source of a replication.

        Args:
            request: Says which of the two is the source.
            store: The store under test.
            peer: The other store.
        """
        return Pair(store, peer) if request.param == "as source" else Pair(peer, store)
