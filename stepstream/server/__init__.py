"""Serves graphs over HTTP."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from stepstream.errors import missing_extra
from stepstream.lazy import lazy_exports

if find_spec("starlette") is None:
    raise missing_extra("The server", "server")

from stepstream.server.app import App, create_app
from stepstream.server.ui import UI_MODES, StreamResponse, Turn, read_turn

if TYPE_CHECKING:
    from stepstream.server.http.access import is_loopback as is_loopback
    from stepstream.server.routes.runs import ID_HEADERS as ID_HEADERS
    from stepstream.server.serving import listen as listen, serve as serve
    from stepstream.server.supervisor import (
        SupervisorLink as SupervisorLink,
        supervise as supervise,
    )

__all__ = ["UI_MODES", "App", "StreamResponse", "Turn", "create_app", "read_turn"]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.server.http.access": "is_loopback",
            "stepstream.server.routes.runs": "ID_HEADERS",
            "stepstream.server.serving": "listen serve",
            "stepstream.server.supervisor": "SupervisorLink supervise",
        },
    )
