"""What is deleted or pruned is gone from SQLite's files, on replicas too, while they are open."""

import pytest

from stepstream import Overwrite, open_store
from stepstream.checkpoint import replicate
from stepstream.testing.workload import counter, write

SECRET = "a secret of some length"


def files_with_the_secret(folder):
    return {p.name.split(".")[0] for p in folder.iterdir() if SECRET.encode() in p.read_bytes()}


@pytest.mark.parametrize("removal", ["delete", "prune"])
async def test_removed_data_leaves_no_bytes_behind(tmp_path, removal):
    async with (
        open_store(tmp_path / "source.db") as source,
        open_store(tmp_path / "follower.db") as follower,
        open_store(tmp_path / "applied.db") as applied,
    ):

        async def copy():
            await replicate(source, follower)
            async for change in source.changes():
                await applied.apply(change)

        await write(source, "other", "x")
        await write(source, "t", SECRET, SECRET * 1000)
        await counter(source).invoke({"notes": Overwrite([])}, thread="t")
        await copy()
        assert files_with_the_secret(tmp_path) == {"source", "follower", "applied"}
        await getattr(source, removal)("t")
        await copy()
        assert files_with_the_secret(tmp_path) == set()
