"""The wide suite: every feature through every interface, beside LangGraph doing the same work.

Each row is written once, over the thin adapters in `libraries`, and is measured at a small size and
at ten times that. A module's rows are one group, and one table of the report.
"""

from benchmarks.wide import apps, calls, everyday, outside, shapes, states, threads
from benchmarks.workload import Workload


def workloads() -> list[Workload]:
    modules = (everyday, apps, calls, states, shapes, threads, outside)
    return [row for module in modules for row in module.ROWS]
