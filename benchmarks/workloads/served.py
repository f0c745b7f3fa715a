"""Streams over HTTP, from a server in another process to a client on raw sockets."""

import resource
import time

import psutil

from benchmarks import units
from benchmarks.provider import words
from benchmarks.served import serving
from benchmarks.served.client import Crowd, Reader
from benchmarks.workload import Trial, Workload, expect

GAP = 1 / 20
SECONDS = 10  # with every stream open
STARTS_PER_SECOND = 97  # a prime, so that the streams' tokens fall due at different moments
TO_FIRST_TOKEN = 0.25
CLIENT_PAUSE = 0.002


def _read_alone(port: int, contender: str, tokens: int) -> float:
    crowd, start = Crowd(), time.monotonic()
    if contender == "stepstream":
        body = {"input": {"tokens": tokens}, "modes": "messages"}
        reader = crowd.add(Reader(port, "/graphs/fast/runs", body))
    else:
        reader = crowd.add(Reader(port, f"/{tokens}"))
    crowd.read_to_end()
    seconds = time.monotonic() - start
    expect([text for text, _ in reader.tokens()], words(tokens))
    return seconds


async def one_stream(trial: Trial) -> float:
    contender = trial.graphs.__name__.rpartition(".")[2]
    with serving(contender, trial.folder) as (port, _):
        _read_alone(port, contender, 10)  # the server is new, and has its own warming up to do
        return _read_alone(port, contender, trial.size)


def delays(port: int, streams: int, seconds: float) -> list[float]:
    """How late each token was, in order. Streams open one by one, and all end together."""
    crowd, opened, begin = Crowd(CLIENT_PAUSE), [], time.monotonic()
    end = begin + streams / STARTS_PER_SECOND + TO_FIRST_TOKEN + seconds
    for number in range(streams):
        crowd.read_until(start := begin + number / STARTS_PER_SECOND)
        first = start + TO_FIRST_TOKEN
        plan = {"tokens": int((end - first) / GAP), "first": first, "gap": GAP}
        body = {"input": plan, "modes": "messages"}
        opened.append((crowd.add(Reader(port, "/graphs/paced/runs", body)), first, plan["tokens"]))
    crowd.read_to_end()
    late = []
    for reader, first, count in opened:
        tokens = reader.tokens()
        expect([text for text, _ in tokens], words(count))
        late += [arrived - first - number * GAP for number, (_, arrived) in enumerate(tokens)]
    return sorted(late)


def _under_load(trial: Trial) -> tuple[float, int]:
    """The 99th percentile of the tokens' delays, and the most memory that the server held."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    with serving("stepstream", trial.folder) as (port, _):
        _read_alone(port, "stepstream", 10)
        late = delays(port, trial.size, GAP if trial.thread == "warm-up" else SECONDS)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return late[len(late) * 99 // 100], peak * (1024 if psutil.LINUX else 1)


async def delay(trial: Trial) -> float:
    return _under_load(trial)[0]


async def memory(trial: Trial) -> float:
    return _under_load(trial)[1]


def _open_streams(size: int) -> list[Workload]:
    load = "with {size} streams open at 20 tokens a second each"
    shared = {"size": size, "per": size, "contenders": ("stepstream",), "repeat": False}
    return [
        Workload(f"http-{size}-p99", f"p99 from a token's due time to its client, {load}", delay,
                 **shared),
        Workload(f"http-{size}-memory", f"the server's peak memory, {load}", memory,
                 show=units.size, **shared),
    ]  # fmt: skip


ONE_STREAM = Workload(
    "http-stream",
    "time per token, of {size} in one SSE stream (only stepstream journals them)",
    one_stream,
    size=50_000,
    contenders=("stepstream", "langgraph"),
)

WORKLOADS = [ONE_STREAM, *_open_streams(500), *_open_streams(1000)]
