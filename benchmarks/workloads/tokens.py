"""A model's tokens, from a provider on loopback to the reader of a run."""

import gc
import os
from collections.abc import Awaitable, Callable
from functools import partial

import psutil

from benchmarks import units
from benchmarks.contenders import OURS
from benchmarks.provider import serving, words
from benchmarks.workload import Trial, Workload, expect, timed

REPLIES = 200
Run = Callable[[], Awaitable[list[str]]]


async def _time_tokens(trial: Trial, build: Callable[[str], Run]) -> float:
    with serving(trial.size) as url:
        seconds, texts = await timed(build(url))
    expect(texts, words(trial.size))
    return seconds


async def tokens(trial: Trial) -> float:
    return await _time_tokens(trial, trial.graphs.tokens)


async def from_responses(trial: Trial) -> float:
    return await _time_tokens(trial, partial(trial.graphs.tokens, responses=True))


async def through_litellm(trial: Trial) -> float:
    return await _time_tokens(trial, partial(trial.graphs.tokens, via="litellm"))


async def litellm_alone(trial: Trial) -> float:
    os.environ.update(LITELLM_MODE="PRODUCTION", LITELLM_OFFLINE_MODE="true")
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True")
    import litellm

    async def run(url: str) -> list[str]:
        chunks = await litellm.acompletion(
            model="openai/gpt-4o-mini",
            messages=[{"role": "user", "content": "hi"}],
            api_base=url,
            api_key="none",
            stream=True,
            stream_options={"include_usage": True},
        )
        return [text async for c in chunks if c.choices and (text := c.choices[0].delta.content)]

    return await _time_tokens(trial, lambda url: partial(run, url))


async def held_replies(trial: Trial) -> float:
    """Every reader takes one token and waits, while its provider has `size` more to send."""
    released = trial.loop.event()
    arrived = grown = 0

    async def read(_: int) -> str:
        nonlocal arrived, grown
        async with app.stream({}, modes="messages") as parts:
            first = await anext(parts)
            arrived += 1
            if arrived == REPLIES:
                await trial.loop.sleep(1)  # Whatever has no bound would pile up here.
                gc.collect()
                grown = process.memory_info().rss - before
                released.set()
            await released.wait()
        return first.data.text

    process = psutil.Process()
    with serving(trial.size) as url:
        app = trial.graphs.talker(url)
        gc.collect()
        before = process.memory_info().rss
        expect(await trial.loop.map(read, range(REPLIES)), words(1) * REPLIES)
    return grown / REPLIES


def _held(name: str, size: int, baseline: Workload | None = None) -> Workload:
    title = f"memory per reply, of {REPLIES} of {{size}} tokens whose readers have stalled"
    return Workload(
        name, title, held_replies, size, per=size, show=units.size, repeat=False, baseline=baseline
    )


TOKENS = Workload(
    "tokens",
    "time per token, of {size} from a provider to the reader",
    tokens,
    size=5_000,
    contenders=(*OURS, "langgraph"),
)
FROM_RESPONSES = Workload(
    "tokens-responses",
    "time per token, of {size} from OpenAI's Responses API to the reader",
    from_responses,
    size=5_000,
    contenders=(*OURS, "langgraph"),
)
LITELLM_ALONE = Workload(
    "litellm-alone",
    "time per token, of {size} read from litellm with no graph (it needs asyncio)",
    litellm_alone,
    size=5_000,
    contenders=("stepstream",),
)
THROUGH_LITELLM = Workload(
    "tokens-litellm",
    "time per token, of {size} from a provider through litellm to the reader",
    through_litellm,
    size=5_000,
    baseline=LITELLM_ALONE,
)
HELD = _held("held-replies", 10_000)

WORKLOADS = [
    TOKENS,
    FROM_RESPONSES,
    LITELLM_ALONE,
    THROUGH_LITELLM,
    HELD,
    _held("held-replies-x10", 100_000, HELD),
]
