"""Slow readers and many replies at once."""

import anyio
import pytest

from tests.llm.models import HI, run, shown, talker
from tests.llm.provider import Endless, Stall

pytestmark = pytest.mark.slow


async def until_held_back(request):
    """Wait until the provider can send no more."""
    with anyio.fail_after(30):
        before = -1
        while before != (before := request.deltas_sent):
            await anyio.sleep(0.1)


async def test_a_slow_reader_holds_back_its_own_provider_and_no_other(provider, route):
    provider.script(Endless(size=20_000))
    provider.script("other")
    app = talker(provider.model(route))
    async with app.stream(HI, modes="messages") as parts:
        await anext(parts)
        await until_held_back(provider.requests[0])
        assert (await run(app))[1].content == "other"
        assert [int((await anext(parts)).data.text) for _ in range(300)] == list(range(1, 301))
    await provider.requests[0].closed()


async def test_waiting_for_the_reader_is_not_the_providers_silence(provider, route):
    words = [f"{number} " for number in range(300)]
    provider.script(*words)
    app = talker(provider.model(route, idle_timeout=0.6))
    async with app.stream(HI, modes="messages", buffer=1) as parts:
        first = await anext(parts)
        await anyio.sleep(0.8)
        assert shown([first.data] + [part.data async for part in parts]) == [*words, "<end>"]


async def test_200_replies_stream_at_once(provider):
    stall = Stall()
    provider.script("a", stall, "b", times=200)
    app = talker(provider.model())
    started, whole = [], []

    async def read():
        async with app.stream(HI, modes="messages") as parts:
            started.append(await anext(parts))
            if len(started) == 200:
                stall.release.set()
            whole.append(shown([part.data async for part in parts]))

    async with anyio.create_task_group() as group:
        for _ in range(200):
            group.start_soon(read)
    assert whole == [["b", "<end>"]] * 200
