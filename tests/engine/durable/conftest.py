import pytest

from stepstream import open_store


@pytest.fixture
async def restart(store, tmp_path):
    """Gives a graph a newly opened store on the same file, so nothing comes from a cache."""
    opened = [store]

    async def reopen(app):
        await opened[-1].close()
        opened.append(open_store(tmp_path / "runs.db"))
        return app.with_store(opened[-1])

    yield reopen
    await opened[-1].close()
