"""`stepstream threads check`: tries today's graphs on a store's threads, before a deploy."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

import anyio
import click
from msgspec import structs

from stepstream import CompiledGraph, Store
from stepstream.checkpoint import ThreadInfo
from stepstream.cli import params
from stepstream.cli.display.output import StandardOutput
from stepstream.cli.display.progress_bar import progress_bar
from stepstream.cli.display.text import count
from stepstream.cli.exits import Exit
from stepstream.cli.loading import load_graphs
from stepstream.cli.stores import existing_store, store_option
from stepstream.engine import Findings, try_loading
from stepstream.errors import StepstreamError
from stepstream.extend import plain_json
from stepstream.runs import GRAPH

Graphs = Mapping[str, CompiledGraph[Any]]


@click.command("check")
@click.argument("targets", metavar="FILE:NAME...", nargs=-1, required=True)
@store_option(required=False, help="The default is the store that the graph is compiled with.")
@click.option(
    "--where", metavar="JSON", callback=params.json_object, help="Only those with this metadata."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
def check(
    targets: tuple[str, ...], store: str | None, where: dict[str, Any] | None, as_json: bool
) -> None:
    """Say which threads would fail to load, or would lose a field.

    This runs the graph's migrations and none of its nodes, and changes no thread. It exits with 1
    if it finds any such thread. If several graphs share the store, name them all or use --where.
    """
    graphs = load_graphs(targets)

    async def work() -> Counter[str]:
        async with _store_of(graphs) if store is None else existing_store(store) as opened:
            on_store = {name: graph.with_store(opened) for name, graph in graphs.items()}
            return await _check_all(opened, on_store, plain_json(where or {}), as_json)

    tally = anyio.run(work)
    click.echo(_summary(tally), err=True)
    if tally["skipped"] and not tally["checked"]:
        raise StepstreamError(
            f"No thread belongs to {' or '.join(graphs)}. Use the NAME that the graph is served by."
        )
    if tally["fails"] or tally["loses"]:
        sys.exit(Exit.FAILED)


def _store_of(graphs: Graphs) -> Store:
    stores = {graph.store.name: graph.store for graph in graphs.values() if graph.store}
    if len(stores) != 1:
        raise click.UsageError("Say which store to check, with --store.")
    [(name, store)] = stores.items()
    if "://" not in name and not name.startswith("on the pool "):  # so it names a file
        existing_store(name)  # or a check that is run in the wrong folder would pass
    return store


async def _check_all(
    store: Store, graphs: Graphs, where: dict[str, Any], as_json: bool
) -> Counter[str]:
    """Print each thread that has something to report, as it is found, and count them by kind."""
    output, tally, total = StandardOutput(), Counter[str](), 0
    async for _ in store.threads(where):
        total += 1
    with progress_bar(sys.stderr, "Checking threads", total) as bar:
        async for info in store.threads(where):
            found = await _check_one(graphs, info)
            bar.advance()
            if found is None:
                tally["skipped"] += 1
                continue
            name, findings = found
            verdict = "fails" if findings.error else "loses" if findings.lost else "loads"
            tally.update({"checked": 1, verdict: 1, "migrated": int(findings.is_migrated)})
            if verdict == "loads" and not findings.unchecked:
                continue
            with bar.hidden():
                if as_json:
                    facts = {"thread": info.thread, "graph": name, "status": info.status}
                    output.json(facts | {"verdict": verdict} | structs.asdict(findings))
                else:
                    output.lines([_describe(info, findings)])
    return tally


async def _check_one(graphs: Graphs, info: ThreadInfo) -> tuple[str, Findings] | None:
    """The thread's graph and what was found, or None if it is another graph's or has just gone.

    A server notes the graph's name on each thread. Any other goes with the graph that it fits best.
    """
    label = info.metadata.get(GRAPH)
    tried = []
    for name, graph in graphs.items():
        if label in (name, None) and (findings := await try_loading(graph, info.thread)):
            tried.append((name, findings))
    return min(tried, key=lambda each: (len(each[1].lost), bool(each[1].error)), default=None)


def _describe(info: ThreadInfo, findings: Findings) -> str:
    if findings.error:
        what = f"would fail to load: {findings.error}"
    elif findings.lost:
        what = f"would lose {', '.join(map(repr, findings.lost))}"
    else:
        what = f"loads, but the graph below {', '.join(map(repr, findings.unchecked))} is unknown"
    return f"{info.thread} ({info.status}) {what}"


def _summary(tally: Counter[str]) -> str:
    skipped = f" Skipped {count(tally['skipped'], 'thread')} of other graphs."
    return (
        f"Checked {count(tally['checked'], 'thread')}: {tally['fails']:,} would fail to load, "
        f"{tally['loses']:,} would lose a field, and {tally['migrated']:,} would be migrated."
        + (skipped if tally["skipped"] else "")
    )
