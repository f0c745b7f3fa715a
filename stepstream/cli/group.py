"""The subcommands of `stepstream`, each imported when it is called."""

from importlib import import_module

import click

from stepstream.cli.exits import Exit, reporting

# Each is `command` in the module of its name. The summaries are here so that --help imports none.
COMMANDS = {
    "run": "Run a graph, and stream what happens.",
    "serve": "Serve graphs over HTTP.",
    "worker": "Carry out the runs that servers put on Temporal.",
    "draw": "Print a graph as a Mermaid flowchart.",
    "threads": "List, inspect, fork, prune and delete a store's threads.",
    "replicate": "Copy one store's changes to another.",
    "workflow": "Hold a coding agent to a JSON workflow, or run one unattended.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__package__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        with reporting():  # in here, before click turns Ctrl-C and a closed pipe into status 1
            return super().invoke(ctx)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stepstream")
def cli() -> None:
    """Run graphs of Python functions, and look after their threads."""


def run() -> int:
    """Run the command line. A subcommand returns its exit status, or None for success."""
    with reporting():
        status = cli.main(prog_name="stepstream", standalone_mode=False)
    return status or Exit.COMPLETED
