"""The results as Markdown tables, and as JSON."""

import json
import os
import platform
import sqlite3
from collections.abc import Iterable

from benchmarks import units
from benchmarks.contenders import CONTENDERS, OURS, Contender
from benchmarks.runner import Results
from benchmarks.workload import Workload

ABSENT = "-"


def as_markdown(workloads: list[Workload], contenders: list[Contender], results: Results) -> str:
    ours = [c for c in contenders if c.name in OURS]
    peers = [c for c in contenders if c.name not in OURS]
    shared = [w for w in workloads if w.contenders != OURS]
    alone = [w for w in workloads if w.contenders == OURS]

    sections = [", ".join(f"{name} {value}" for name, value in _setting(contenders).items())]
    if shared:
        sections.append(_table([_beside_peers(w, ours, peers, results) for w in shared]))
    if alone:
        sections.append(_table([_beside_baseline(w, ours, results) for w in alone]))
    sections.append("\n".join(f"- {w.name}: {w.description}" for w in workloads))
    if len(ours) > 1:
        sections.append("Two figures in a cell are for asyncio / trio.")
    return "\n\n".join(sections)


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


def _setting(contenders: list[Contender]) -> dict[str, object]:
    return {
        platform.system(): platform.machine(),
        "cores": os.cpu_count(),
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        **{contender.package: contender.version for contender in contenders},
    }


def _beside_peers(
    workload: Workload, ours: list[Contender], peers: list[Contender], results: Results
) -> dict[str, str]:
    own = [results.best(workload, contender) for contender in ours]
    langgraph = results.best(workload, CONTENDERS["langgraph"])
    best_peer = min(filter(None, (results.best(workload, peer) for peer in peers)), default=None)
    return {
        "workload": workload.name,
        "stepstream": _figures(workload, ours, results),
        **{peer.name: _figures(workload, [peer], results) for peer in peers},
        "over langgraph": _cell(_ratio(langgraph, cost) for cost in own),
        "over best peer": _cell(_ratio(best_peer, cost) for cost in own),
    }


def _beside_baseline(workload: Workload, ours: list[Contender], results: Results) -> dict[str, str]:
    row = {"workload": workload.name, "stepstream": _figures(workload, ours, results)}
    if baseline := workload.baseline:
        row["baseline"] = baseline.name
        row["its figure"] = _figures(baseline, ours, results)
        row["cost against it"] = _cell(
            _ratio(results.best(workload, c), results.best(baseline, c)) for c in ours
        )
    return row


def _figures(workload: Workload, contenders: list[Contender], results: Results) -> str:
    def figure(contender: Contender) -> str:
        if (workload, contender) in results.failures:
            return "failed"
        best = results.best(workload, contender)
        return ABSENT if best is None else workload.show(best)

    return _cell(map(figure, contenders))


def _ratio(numerator: float | None, denominator: float | None) -> str:
    return units.ratio(numerator / denominator) if numerator and denominator else ABSENT


def _cell(texts: Iterable[str]) -> str:
    shown = list(texts)
    return ABSENT if set(shown) <= {ABSENT} else " / ".join(shown)


def _table(rows: list[dict[str, str]]) -> str:
    """Pad the cells, so that the table reads as well in a terminal as it does rendered."""
    headings = list(max(rows, key=len))
    body = [[row.get(heading, ABSENT) for heading in headings] for row in rows]
    widths = [max(map(len, column)) for column in zip(headings, *body, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in (headings, rule, *body)
    )
