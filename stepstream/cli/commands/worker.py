"""`stepstream worker`: carries out the runs that servers put on Temporal."""

import logging
import os
import signal
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
import click

from stepstream import open_store
from stepstream.checkpoint import embed_of
from stepstream.cli.commands.serve import context_option, grace_option
from stepstream.cli.loading import load_function, load_graphs
from stepstream.cli.signals import catching
from stepstream.cli.stores import store_option
from stepstream.cli.temporal import take_temporal, temporal_options
from stepstream.errors import ungrouped

if TYPE_CHECKING:
    from stepstream.runs.temporal import Worker


@click.command("worker")
@click.argument("targets", metavar="FILE:NAME...", nargs=-1, required=True)
@store_option(required=True, help="The servers' store.")
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="How many runs this process has at once.",
)
@click.option(
    "--queue",
    "queues",
    metavar="NAME",
    multiple=True,
    help="Also run the tasks of the nodes with this queue, --concurrency at once. Repeatable.",
)
@context_option
@grace_option
@temporal_options("Temporal's address. By default from TEMPORAL_ADDRESS or its config file.")
def command(targets: tuple[str, ...], store: str, grace: float, **options: Any) -> None:
    """Carry out the runs of each graph that `serve --temporal` accepts.

    SIGTERM or Ctrl-C hands the runs to other workers at their next barrier.
    """
    from stepstream.runs.temporal import Worker

    options["temporal"] = options["temporal"] or ""
    temporal = take_temporal(options)
    assert temporal is not None
    options["context"] = load_function(options["context"], "--context")
    graphs = load_graphs(targets)
    opened = open_store(store, embed=embed_of(graphs.values()))
    worker = Worker(graphs, opened, temporal, **options)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with ungrouped():
        anyio.run(partial(_work, worker, grace))


async def _work(worker: "Worker", grace: float) -> None:
    async with worker.store, anyio.create_task_group() as group:
        await worker.open()
        working = anyio.CancelScope()
        await group.start(_heed_signals, working)
        place = f"{worker.temporal.task_queue!r} at {worker.temporal.address}"
        click.echo(f"Working on {', '.join(worker.graphs)} from {place}", err=True)
        try:
            with working:
                await worker.wait()
        finally:
            await worker.close(grace)
        group.cancel_scope.cancel()


async def _heed_signals(working: anyio.CancelScope, *, task_status: Any) -> None:
    """The first signal asks for a clean stop, which is a success. A second does not wait."""
    with catching(signal.SIGINT, signal.SIGTERM) as next_signal:
        task_status.started()
        await next_signal()
        working.cancel()
        os._exit(128 + await next_signal())
