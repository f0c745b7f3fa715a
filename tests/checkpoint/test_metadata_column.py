"""Any metadata comes back as it was given, and PostgreSQL can read its column as `jsonb`."""

from itertools import product
from pathlib import Path

import msgspec
import pytest

from stepstream import open_store
from tests.checkpoint.postgres.kit import notebook
from tests.servers import query

PIECES = ["\0", "\\", "u0000", "ufffd", "\ufffd"]
TEXTS = ["".join(pieces) for pieces in product(PIECES, repeat=3)]
METADATA = {text: text for text in TEXTS}
AS_JSONB = "SELECT metadata::jsonb -> 'texts' FROM stepstream_threads WHERE thread = %s"
READABLE = [([text.replace("\0", "\ufffd") for text in TEXTS],)]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the store's own thread does the work


async def test_metadata_with_nuls_is_kept_found_and_forked(where):
    async with open_store(where) as store:
        await notebook(store).invoke({}, thread="t", metadata=METADATA)
        await notebook(store).invoke({}, thread="t", metadata={"texts": TEXTS, "user": "a\0"})
        await notebook(store).invoke({}, thread="twin", metadata={"user": "a\ufffd"})
        await store.fork("t", to="fork")
        found = await store.threads(where={"user": "a\0"})
    assert [info.thread for info in found] == ["fork", "t"]
    assert [info.metadata for info in found] == [METADATA | {"texts": TEXTS, "user": "a\0"}] * 2
    if where.startswith("postgresql://"):
        assert query(where, AS_JSONB, "t") == query(where, AS_JSONB, "fork") == READABLE


async def test_an_upgrade_mends_the_column_of_format_1(postgres_url):
    query(postgres_url, (Path(__file__).with_name("formats") / "1-waiting.sql").read_text())
    stored = msgspec.json.encode({"texts": TEXTS}).decode()
    query(postgres_url, "UPDATE stepstream_threads SET metadata = %s", stored)
    async with open_store(postgres_url) as store:
        assert (await store.info("agent")).metadata == {"texts": TEXTS}
    assert query(postgres_url, AS_JSONB, "agent") == READABLE
