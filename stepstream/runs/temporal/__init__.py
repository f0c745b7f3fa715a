"""Runs on a fleet: servers accept them, Temporal queues them, and workers carry them out.

    connection  where Temporal is, and the thread on which it is called
    workflow    the workflow of one run, and all that Temporal is told of it
    calls       what servers and workers ask of that workflow
    stores      tells whether a server and a worker have the same store
    backend     the servers' side: starts workflows, and sees to runs that have lost theirs
    checks      what a server can refuse at once, without running a node
    worker      the workers' side: the activity that continues a run from the store
    heartbeat   keeps an activity alive while its work is on another event loop
    broker      the activities that have a queue's worker look at a task: see `runs.queues`

The store alone says how a run stands, and a thread's claim alone says who may write. Temporal only
decides when some worker looks. So an attempt too many is harmless, and no state is in its history.
"""

from importlib.util import find_spec

from stepstream.errors import missing_extra

if find_spec("temporalio") is None:
    raise missing_extra("Running on Temporal", "temporal")

from stepstream.runs.temporal.backend import TemporalBackend
from stepstream.runs.temporal.connection import Temporal
from stepstream.runs.temporal.worker import Worker

__all__ = ["Temporal", "TemporalBackend", "Worker"]
