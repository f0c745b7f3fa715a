"""Fixtures for the tests of the LangChain adapter."""

import httpx2
import pytest
from langchain_openai import ChatOpenAI

import stepstream.llm.langchain  # noqa: F401 - test_langchain_unwired.py does without this
from tests.llm.provider import KEY, Provider

asyncio_only = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@pytest.fixture
def provider():
    with Provider() as started:
        yield started


@pytest.fixture
def llm(provider):
    # No connection is kept, since one would outlive the event loop of its test.
    options = {
        "limits": httpx2.Limits(max_keepalive_connections=0),
        "trust_env": False,
        "verify": False,  # there is no TLS here, and loading certificates is slow
    }
    return ChatOpenAI(
        model="gpt-4o-mini",
        base_url=provider.url,
        api_key=KEY,
        max_retries=0,
        stream_usage=True,
        http_client=httpx2.Client(**options),
        http_async_client=httpx2.AsyncClient(**options),
    )
