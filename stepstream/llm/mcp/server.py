"""`Server`: where an MCP server is, as the user has described it."""

import os
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import urlsplit

from msgspec import Struct

from stepstream.errors import GraphError


class Server(Struct, frozen=True):
    """A URL with its `headers`, or a command with its `env` and `cwd`. See `mcp_tools`."""

    timeout: float
    url: str = ""
    headers: dict[str, str] = {}
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None

    @classmethod
    def checked(
        cls,
        server: Any,
        headers: Mapping[str, str] | None,
        env: Mapping[str, str] | None,
        cwd: str | os.PathLike[str] | None,
        timeout: float,
    ) -> Self:
        """The server that the arguments of `mcp_tools` describe. Raises `GraphError`."""
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise GraphError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        if isinstance(server, str) and server.startswith(("http://", "https://")):
            if env is not None or cwd is not None:
                raise GraphError("env and cwd are for a server that is a command, not a URL.")
            return cls(timeout, url=server, headers=_texts("headers", headers))
        is_command = isinstance(server, list | tuple) and len(server) > 0
        if not is_command or not all(isinstance(word, str | os.PathLike) for word in server):
            raise GraphError(
                "mcp_tools takes an http(s) URL, or a command as a list of words, such as "
                "['python', 'server.py']."
            )
        if headers is not None:
            raise GraphError("headers are for a server that is a URL. Give a command env instead.")
        command, folder = tuple(map(os.fspath, server)), None if cwd is None else os.fspath(cwd)
        return cls(timeout, command=command, env=_texts("env", env), cwd=folder)

    def __repr__(self) -> str:
        """Its name in errors, which models read. The rest of a URL or a command may be secret."""
        if self.url:
            return f"The MCP server at {urlsplit(self.url).netloc.rpartition('@')[2]}"
        return f"The MCP server that {os.path.basename(self.command[0])!r} runs"


def _texts(option: str, given: Mapping[str, str] | None) -> dict[str, str]:
    """The values are often keys, so no error may show one."""
    for name, value in (given or {}).items():
        if not isinstance(value, str):
            raise GraphError(f"{option}[{name!r}] must be text, not {type(value).__name__}.")
        if option == "headers" and not (value.isprintable() and value == value.strip()):
            raise GraphError(f"headers[{name!r}] has a line break, or a space at one end.")
    return dict(given or {})
