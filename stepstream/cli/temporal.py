"""The options with which `serve` and `worker` find Temporal, named as in Temporal's own tools."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from stepstream.runs.temporal import Temporal

F = TypeVar("F", bound=Callable[..., Any])

_FILE = {"type": click.Path(exists=True, dir_okay=False)}
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "--namespace": ("Temporal's namespace.  [default: default]", {}),
    "--task-queue": ("The task queue of the runs.  [default: stepstream]", {}),
    "--api-key": ("Temporal's API key. Prefer TEMPORAL_API_KEY: others can read a command.", {}),
    "--tls/--no-tls": ("TLS to Temporal. On with an API key or any --tls-*.", {"default": None}),
    "--tls-ca-path": ("The certificate of the CA that signed Temporal's.", _FILE),
    "--tls-cert-path": ("This client's certificate.", _FILE),
    "--tls-key-path": ("This client's private key.", _FILE),
    "--tls-server-name": ("The name to expect in Temporal's certificate.", {}),
    "--profile": ("A profile in Temporal's config file.", {}),
    "--config-file": ("Temporal's config file.", _FILE),
    "--lost-after": (
        "How long a worker may be silent before it loses its runs.  [default: 10]",
        {"metavar": "SECONDS", "type": click.FloatRange(1, 86400)},
    ),
}


def temporal_options(help: str) -> Callable[[F], F]:
    """Adds --temporal and the options that go with it. Pass them on to `take_temporal`."""

    def add(command: F) -> F:
        for flag, (text, settings) in reversed(_OPTIONS.items()):
            command = click.option(flag, help=text, **settings)(command)
        address = click.option(
            "--temporal", metavar="[HOST:PORT]", is_flag=False, flag_value="", help=help
        )
        return address(command)

    return add


def take_temporal(options: dict[str, Any]) -> "Temporal | None":
    """Removes Temporal's options from `options`. Returns None if there was no --temporal."""
    address = options.pop("temporal")
    flags = {flag[2:].replace("-", "_"): flag for flag, *_ in (f.split("/") for f in _OPTIONS)}
    values = {name: options.pop(name) for name in flags}
    given = {name: value for name, value in values.items() if value is not None}
    if address is None:
        for name in given:
            raise click.UsageError(f"{flags[name]} is an option of Temporal. Pass --temporal too.")
        return None
    from stepstream.runs.temporal import Temporal

    return Temporal(address, **given)
