"""Serves graphs over HTTP."""

from importlib.util import find_spec

from stepstream.errors import missing_extra

if find_spec("starlette") is None:
    raise missing_extra("The server", "server")

from stepstream.server.app import App, create_app

__all__ = ["App", "create_app"]
