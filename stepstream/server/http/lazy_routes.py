"""Routes whose code is imported when the first of them is asked for, and not at start-up."""

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any

from anyio import to_thread
from starlette.routing import BaseRoute, Match, NoMatchFound
from starlette.types import Receive, Scope, Send


class LazyRoutes(BaseRoute):
    """Hands every request below the path `prefix` to the ASGI app that `make` makes of `module`.

    The module is named and not imported, so it may belong to a package above this one.
    """

    def __init__(self, prefix: str, module: str, make: Callable[[Any], Any]) -> None:
        self._below, self._module, self._make = f"{prefix}/", module, make

    @cached_property
    def app(self) -> Any:
        return self._make(import_module(self._module))

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        is_ours = scope["type"] == "http" and path.startswith(self._below)
        return Match.FULL if is_ours else Match.NONE, {}

    def url_path_for(self, name: str, /, **path_params: Any) -> Any:
        raise NoMatchFound(name, path_params)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "app" not in vars(self):  # the import takes long enough to stall other streams
            await to_thread.run_sync(import_module, self._module)
        await self.app(scope, receive, send)
