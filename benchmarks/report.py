"""The results as Markdown, ready for the docs, and as JSON."""

import json
import os
import platform
import re
import sqlite3
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from benchmarks import units
from benchmarks.contenders import CONTENDERS, OURS, Contender
from benchmarks.runner import Results
from benchmarks.workload import Workload

ABSENT = "-"
LANGGRAPH = CONTENDERS["langgraph"]
AEGRA = CONTENDERS["aegra"]

Row = dict[str, str]


def as_markdown(
    command: str, workloads: list[Workload], contenders: list[Contender], results: Results
) -> str:
    report = _Report(contenders, results)
    setting = ", ".join(f"{name} {value}" for name, value in _setting(contenders).items())
    return "\n\n".join(
        [
            f"`{command}` on {setting}.",
            report.legend(),
            *report.single_tables([w for w in workloads if not (w.group and w.has_sizes)]),
            *report.group_tables([w for w in workloads if w.group and w.has_sizes]),
            *report.losses(workloads),
        ]
    )


def as_json(contenders: list[Contender], results: Results) -> str:
    """Every sample, in seconds or bytes for each `per` units of work."""
    measurements = [
        {
            "workload": workload.name,
            "contender": contender.name,
            "size": workload.size,
            "per": workload.per,
            "best": results.best(workload, contender),
            "samples": results.samples.get((workload, contender), []),
            "failure": results.failures.get((workload, contender)),
        }
        for workload, contender in {**results.samples, **results.failures}
    ]
    document = {"setting": _setting(contenders), "measurements": measurements}
    return json.dumps(document, indent=2) + "\n"


class _Report:
    def __init__(self, contenders: list[Contender], results: Results) -> None:
        self._ours = [c for c in contenders if c.name in OURS]
        self._peers = [c for c in contenders if c.name not in OURS]
        self._results = results

    def legend(self) -> str:
        loops = " Two figures in a cell are for asyncio / trio." if len(self._ours) > 1 else ""
        return f"A lead is the other's cost divided by ours, and is bold where we lose.{loops}"

    def single_tables(self, workloads: list[Workload]) -> Iterable[str]:
        shared = [w for w in workloads if set(w.contenders) - set(OURS)]
        served = [w for w in shared if AEGRA.name in w.contenders]
        if unserved := [w for w in shared if w not in served]:
            yield "### Beside the peers"
            yield _table([self._beside_peers(w) for w in unserved])
        if served:
            yield "### Served, beside Aegra"
            yield _table([self._beside_aegra(w) for w in served])
        if alone := [w for w in workloads if w not in shared]:
            yield "### On our own"
            yield _table([self._beside_baseline(w) for w in alone])

    def group_tables(self, workloads: list[Workload]) -> Iterable[str]:
        """A row for each workload and its tenfold."""
        tenfolds = {w.baseline: w for w in workloads if w.baseline}
        smalls = dict.fromkeys(w.baseline or w for w in workloads)
        if smalls:
            yield (
                "Each row is measured at a small and a large size. Growth is our cost per unit of "
                "size at the large one, divided by that at the small one."
            )
        for heading, members in groupby(smalls, key=lambda w: w.group):
            yield f"### {heading}"
            yield _table([self._at_two_sizes(w, tenfolds.get(w)) for w in members])

    def losses(self, workloads: list[Workload]) -> Iterable[str]:
        lost = [
            f"`{w.name}`"
            for w in workloads
            if any(lead and lead < 1 for lead in self._leads(w, self._peers))
        ]
        if lost:
            yield f"A peer is ahead on {', '.join(lost)}."

    def _beside_peers(self, workload: Workload) -> Row:
        return {
            **self._opening(workload),
            **{peer.name: self._figures(workload, [peer]) for peer in self._peers if peer != AEGRA},
            "lead over langgraph": self._lead(workload, [LANGGRAPH]),
            "lead over the best": self._lead(workload, self._peers),
        }

    def _beside_aegra(self, workload: Workload) -> Row:
        return {
            **self._opening(workload),
            AEGRA.name: self._figures(workload, [AEGRA]),
            "lead": self._lead(workload, [AEGRA]),
        }

    def _beside_baseline(self, workload: Workload) -> Row:
        row = self._opening(workload)
        if baseline := workload.baseline:
            row["baseline"] = f"`{baseline.name}`"
            row["cost against it"] = self._against(workload, baseline)
        return row

    def _at_two_sizes(self, small: Workload, large: Workload | None) -> Row:
        sizes = f"{small.size:,} or {large.size:,}" if large else f"{small.size:,}"
        row = {"workload": f"`{small.name}`", "time for": small.title.format(size=sizes)}
        for label, workload in ("small", small), ("large", large):
            if workload:
                row[f"stepstream, {label}"] = self._figures(workload, self._ours)
                row[f"langgraph, {label}"] = self._figures(workload, [LANGGRAPH])
                row[f"lead, {label}"] = self._lead(workload, [LANGGRAPH])
        if large:
            row["growth"] = self._against(large, small, scale=small.per / large.per)
        return row

    def _opening(self, workload: Workload) -> Row:
        return {
            "workload": f"`{workload.name}`",
            "measures": workload.description,
            "stepstream": self._figures(workload, self._ours),
        }

    def _figures(self, workload: Workload, contenders: list[Contender]) -> str:
        def figure(contender: Contender) -> str:
            if (workload, contender) in self._results.failures:
                return "failed"
            best = self._results.best(workload, contender)
            return ABSENT if best is None else workload.show(best)

        return _cell(map(figure, contenders))

    def _leads(self, workload: Workload, peers: list[Contender]) -> list[float | None]:
        best = self._results.best
        theirs = min(filter(None, (best(workload, peer) for peer in peers)), default=None)
        return [_quotient(theirs, best(workload, contender)) for contender in self._ours]

    def _lead(self, workload: Workload, peers: list[Contender]) -> str:
        leads = self._leads(workload, peers)
        return _cell(f"**{_ratio(x)}**" if x and x < 1 else _ratio(x) for x in leads)

    def _against(self, workload: Workload, baseline: Workload, scale: float = 1) -> str:
        best = self._results.best
        factors = (_quotient(best(workload, c), best(baseline, c)) for c in self._ours)
        return _cell(_ratio(factor and factor * scale) for factor in factors)


def _setting(contenders: list[Contender]) -> dict[str, object]:
    return {
        platform.system(): platform.machine(),
        f"{os.cpu_count()} cores of": _processor(),
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        **{contender.package: contender.version for contender in contenders},
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or "an unnamed processor"


def _quotient(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _ratio(factor: float | None) -> str:
    return units.ratio(factor) if factor else ABSENT


def _cell(texts: Iterable[str]) -> str:
    """A lone figure is for asyncio."""
    return " / ".join(texts).removesuffix(f" / {ABSENT}") or ABSENT


def _table(rows: list[Row]) -> str:
    """Pad the cells, so that the table reads as well in a terminal as it does rendered."""
    headings = list(max(rows, key=len))
    body = [[row.get(heading, ABSENT) for heading in headings] for row in rows]
    widths = [max(map(len, column)) for column in zip(headings, *body, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in (headings, rule, *body)
    )
