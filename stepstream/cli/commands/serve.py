"""`stepstream serve`: serves graphs over HTTP."""

import gc
import logging
import sys
from importlib.util import find_spec
from typing import Any

import click

from stepstream.cli.loading import load_graphs, load_module
from stepstream.cli.stores import store_option
from stepstream.cli.temporal import take_temporal, temporal_options
from stepstream.errors import missing_extra

TOKEN_VARIABLE = "STEPSTREAM_TOKEN"


def _function(_: click.Context, __: click.Parameter, given: str | None) -> Any:
    """The callback of an option that takes a function as FILE:NAME."""
    if given is None:
        return None
    source, _colon, name = given.rpartition(":")
    if not source:
        raise click.BadParameter(f"Name the function as FILE:NAME, not {given!r}.")
    function = getattr(load_module(source), name, None)
    if not callable(function):
        raise click.BadParameter(f"{source} has no function {name!r}.")
    return function


context_option = click.option(
    "--context", metavar="FILE:NAME", callback=_function, help="Gives rt.context."
)
grace_option = click.option(
    "--grace",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=20.0,
    show_default=True,
    help="How long SIGTERM waits for steps to end.",
)


@click.command("serve")
@click.argument("targets", metavar="FILE:NAME...", nargs=-1, required=True)
@store_option(required=False, help="The store. By default the graphs' own, or ./stepstream.db.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks one."
)
@click.option(
    "--token",
    envvar=TOKEN_VARIABLE,
    show_envvar=True,
    help="A secret that clients send as a bearer. Prefer the variable: others can read a command.",
)
@click.option(
    "--auth", metavar="FILE:NAME", callback=_function, help="Gives a request's user id, or None."
)
@context_option
@click.option(
    "--allow-origin",
    "origins",
    metavar="URL",
    multiple=True,
    help="Let pages from this origin call the server (CORS). Can be repeated.",
)
@click.option(
    "--inspect", is_flag=True, help="Serve the inspector, Private fields and exceptions' text."
)
@click.option(
    "--max-runs",
    type=click.IntRange(1),
    default=2000,
    show_default=True,
    help="Refuse a run while this many are unfinished.",
)
@click.option(
    "--user-share",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.9,
    show_default=True,
    help="How much one user may take of the room under --max-runs that others leave.",
)
@click.option(
    "--keep",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=3600.0,
    show_default=True,
    help="How long a run can be read after its end.",
)
@grace_option
@temporal_options("Leave the runs to workers. With no address, from TEMPORAL_ADDRESS or its file.")
def command(
    targets: tuple[str, ...], host: str, port: int, origins: tuple[str, ...], **options: Any
) -> None:
    """Serve each graph over HTTP, under its NAME.

    SIGTERM or Ctrl-C pauses the runs at their next barrier, and the next start continues them.
    """
    if not all(map(find_spec, ("starlette", "uvicorn", "httptools"))):
        raise missing_extra("stepstream serve", "server")
    from starlette.middleware.cors import CORSMiddleware

    from stepstream.server import ID_HEADERS, create_app, is_loopback, serve

    if not is_loopback(host) and options["token"] is None and options["auth"] is None:
        raise click.UsageError(
            f"Other machines can reach {host!r}. Set {TOKEN_VARIABLE}, or pass --auth."
        )
    temporal = take_temporal(options)
    if temporal is not None:
        from stepstream.runs.temporal import TemporalBackend

        if options["context"] is not None:
            raise click.UsageError("With --temporal no node runs here. Pass --context to workers.")
        options["backend"] = TemporalBackend(temporal)
    app = create_app(load_graphs(targets), **options)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin.rstrip("/") for origin in origins],
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=ID_HEADERS,
            allow_credentials="*" not in origins,
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")

    def on_ready(url: str) -> None:
        _tune_the_interpreter()
        click.echo(f"Serving {', '.join(app.runs.graphs)} at {url}", err=True)
        if options["inspect"]:
            click.echo(f"The inspector is at {url}/inspector/", err=True)

    serve(app, host, port, on_ready)


def _tune_the_interpreter() -> None:
    """Set this process up for many streams. Only a command may: the process is its own."""
    # Every stream stalls while garbage is looked for, by default often and everywhere.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    # This is how long the store's thread waits for the GIL after each statement.
    sys.setswitchinterval(0.0005)
