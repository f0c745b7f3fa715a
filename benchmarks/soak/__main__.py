"""The command line: load the server, watch it, stop it, and read back what it stored."""

import argparse
import asyncio
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.processes import listening
from benchmarks.soak import graph
from benchmarks.soak.gauges import GAUGES, connections, thirds
from benchmarks.soak.visits import VISITS, Left, User
from stepstream import open_store
from stepstream.errors import StepstreamError

USERS = 8  # at once, at most
KEEP_SECONDS = 15  # so that ended runs are dropped during the soak, as in a server that is days old
BACKLOG_SECONDS = 30
SETTLE_SECONDS = 3
MOST_FAULTS_SHOWN = 20


class Soak:
    def __init__(self, port: int, server: psutil.Process) -> None:
        self._port, self._server = port, server
        self.samples: dict[str, list[float]] = {gauge.name: [] for gauge in GAUGES}
        self.threads: dict[str, Left] = {}
        self.faults: list[str] = []

    def load(self, seconds: int, rate: int) -> None:
        with ThreadPoolExecutor(USERS) as users:
            start = time.monotonic()
            for number in range(seconds * rate):
                time.sleep(max(0, start + number / rate - time.monotonic()))
                if number % rate == 0:
                    self._sample(number // rate)
                last = users.submit(self._visit, number)
            if not wait([last], BACKLOG_SECONDS).done:
                self.faults.append("the server fell behind its users")
                users.shutdown(cancel_futures=True)
        time.sleep(SETTLE_SECONDS)  # for the runs whose users have walked out

    def judge(self) -> None:
        if left_open := connections(self._server):
            self.faults.append(f"{left_open} connections are open after every user has left")
        growing = (gauge for gauge in GAUGES if not gauge.has_levelled(self.samples[gauge.name]))
        self.faults += [f"{gauge.name} did not level off" for gauge in growing]

    def _visit(self, number: int) -> None:
        visit = VISITS[number % len(VISITS)]
        thread = f"{visit.__name__}-{number}"
        try:
            with closing(User(self._port, thread)) as user:
                self.threads[thread] = visit(user)
        except Exception as error:
            self.faults.append(f"{thread}: {error!r}")

    def _sample(self, second: int) -> None:
        if self._server.status() == psutil.STATUS_ZOMBIE:
            raise psutil.ZombieProcess(self._server.pid)
        for gauge in GAUGES:
            self.samples[gauge.name].append(gauge.read(self._server))
        if second % 30 == 0:
            now = (f"{gauge.name} {gauge.show(self.samples[gauge.name][-1])}" for gauge in GAUGES)
            print(f"{second:>5} s: {', '.join(now)}; {len(self.faults)} faults", file=sys.stderr)


def main() -> int:
    seconds, rate = _options()
    with tempfile.TemporaryDirectory(prefix="stepstream-soak-") as folder:
        store, log = str(Path(folder, "store.db")), Path(folder, "log")
        serve = ["stepstream.cli", "serve", f"{graph.__name__}:chat", "--store", store]
        with listening([*serve, "--port", "0", "--keep", str(KEEP_SECONDS)], log) as (port, pid):
            soak = Soak(port, server := psutil.Process(pid))
            try:
                soak.load(seconds, rate)
                soak.judge()
            except psutil.Error:
                sys.exit(f"Failed: the server died. Its log ends:\n{log.read_text()[-2000:]}")
            busy = sum(server.cpu_times()[:2]) / seconds
        faults = [*soak.faults, *_unplanned(log), *asyncio.run(_misread(store, soak.threads))]

    print(f"{len(soak.threads):,} visits in {seconds:,} s took {busy:.0%} of a core.\n")
    print("\n".join(_table(soak.samples)), end="\n\n")
    if faults:
        print(f"Failed, with {len(faults)} faults:", *faults[:MOST_FAULTS_SHOWN], sep="\n- ")
        return 1
    print("All levelled off, and every thread loads as its user left it.")
    return 0


def _options() -> tuple[int, int]:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.soak",
        description="Send chats, cancels, disconnects, interrupts and failures to a server on "
        "loopback. Fail unless what it holds levels off and every thread loads afterwards.",
    )
    parser.add_argument("--minutes", type=float, default=20, help="default: 20")
    parser.add_argument("--rate", type=int, default=8, help="visits a second (default: 8)")
    options = parser.parse_args()
    if not 0.1 <= options.minutes <= 24 * 60:
        parser.error("--minutes must be from 0.1 to 1440")
    if options.rate < 1:
        parser.error("--rate must be at least 1")
    return round(options.minutes * 60), options.rate


def _unplanned(log: Path) -> list[str]:
    """What the server logged, other than the failures that were asked for."""
    _, *entries = re.split(r"^\d{4}-\d\d-\d\d \S+ ", log.read_text(), flags=re.MULTILINE)
    return [f"the server logged {entry}" for entry in entries if graph.PLANNED not in entry]


async def _misread(path: str, threads: dict[str, Left]) -> list[str]:
    """Load each thread in this process, which has nothing of it cached."""
    faults = []
    async with open_store(path) as store:
        app = graph.chat.compile(store=store)
        for thread, left in threads.items():
            try:
                result = await app.get_state(thread)
            except StepstreamError as error:
                faults.append(f"{thread} does not load: {error}")
                continue
            if (found := Left(result.status, result.state.messages)) != left:
                faults.append(f"{thread} loads as {found}, and not as {left}")
    return faults


def _table(samples: dict[str, list[float]]) -> Iterator[str]:
    yield "| median | first third | middle third | last third | highest | rise allowed |"
    yield "|---|---|---|---|---|---|"
    for gauge in GAUGES:
        figures = [*thirds(samples[gauge.name]), max(samples[gauge.name]), gauge.slack]
        yield f"| {gauge.name} | {' | '.join(map(gauge.show, figures))} |"


if __name__ == "__main__":
    sys.exit(main())
