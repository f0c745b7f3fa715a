"""The workloads. To add one, put a module here that lists it in `WORKLOADS`.

Importing such a module must import no contender: every trial's process loads them all.
"""

import pkgutil
from importlib import import_module

from benchmarks.workload import Workload


def discover() -> dict[str, Workload]:
    modules = (import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__))
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}
