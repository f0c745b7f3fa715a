"""Packs a task's outcome in whole values, for a reader that lacks the log to compare them with."""

from stepstream.channels.reducers import Overwrite, each_write
from stepstream.channels.types.checks import NOTHING
from stepstream.checkpoint.format.bodies import Target, TaskResult, Write
from stepstream.checkpoint.format.codec import Packer
from stepstream.checkpoint.format.ops import Put
from stepstream.engine.durable.replay_ids import pack_value
from stepstream.engine.graph.plan import Outcome
from stepstream.engine.scheduler.attempt import Attempt


def pack_outcome(attempt: Attempt, outcome: Outcome, packer: Packer) -> TaskResult:
    """`Restorer.outcome` undoes this. Raises `UpdateError` for a value that cannot be stored."""
    name = attempt.task.node.name
    writes = []
    for field, written in outcome.update.items():
        for write in each_write(written):
            value = write.value if type(write) is Overwrite else write
            packed = pack_value(packer, value, f"Field {field!r}, as node {name!r} wrote it,")
            writes.append(Write(field, Put(packed), value is not write))
    goto = []
    for task in outcome.goto:
        what = f"The argument of a Send to {task.node.name!r}"
        arg = None if task.arg is NOTHING else Put(pack_value(packer, task.arg, what))
        goto.append(Target(task.node.name, arg, packer.pack(task.key)))
    flags = (outcome.follow_edges, outcome.pause, outcome.parent)
    return TaskResult(attempt.index, writes, goto, *flags)
