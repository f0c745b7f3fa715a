import pytest

from tests.llm.provider import KEY, Provider


@pytest.fixture(scope="module")
def shared_provider():
    """A provider that the environment names, as a user would name theirs."""
    with Provider() as started, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODEL", "openai/scripted")
        patch.setenv("API_BASE", started.url)
        patch.setenv("OPENAI_API_KEY", KEY)
        yield started


@pytest.fixture
def provider(shared_provider):
    """The same, with no requests yet. A test must use up the replies that it scripts."""
    shared_provider.requests.clear()
    yield shared_provider
    unused = list(iter(lambda: shared_provider.next_script()[2], None))
    assert not unused, f"{len(unused)} scripted replies were never asked for"
