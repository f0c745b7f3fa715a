"""Serves graphs over HTTP."""

from importlib.util import find_spec

from stepstream.errors import missing_extra

if find_spec("starlette") is None:
    raise missing_extra("The server", "server")

from stepstream.server.app import App, create_app
from stepstream.server.ui import UI_MODES, StreamResponse, Turn, read_turn

__all__ = ["UI_MODES", "App", "StreamResponse", "Turn", "create_app", "read_turn"]
