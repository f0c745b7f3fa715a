"""`stepstream draw`."""

import click

from stepstream.cli.display.output import StandardOutput
from stepstream.cli.loading import load_graph


@click.command("draw")
@click.argument("target", metavar="FILE:NAME")
def command(target: str) -> None:
    """Print a graph, with its subgraphs, as a Mermaid flowchart."""
    StandardOutput().lines(load_graph(target).mermaid().splitlines())
