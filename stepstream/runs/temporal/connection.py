"""Where Temporal is, and the thread on which it is called."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Self, TypeVar

from temporalio.client import Client
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.service import RPCError

from stepstream.concurrency import BackgroundLoop
from stepstream.engine import is_seconds
from stepstream.errors import GraphError
from stepstream.runs.errors import UnavailableError

T = TypeVar("T")
Path = str | os.PathLike[str]

_ADDRESS = re.compile(r"(\[[\w:.%]+\]|[\w.-]+):\d{1,5}")

temporal_loop = BackgroundLoop("stepstream-temporal")
"""temporalio needs asyncio. No user's code runs here, as it may on the bridge, to hold it up."""


class Temporal:
    """A Temporal service and a task queue on it. It connects on first use.

    What is not given comes from the `TEMPORAL_*` variables, and then from Temporal's config file.
    A worker that is silent for `lost_after` seconds loses its runs, and a call to Temporal is given
    up after `timeout` seconds.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        namespace: str | None = None,
        task_queue: str | None = None,
        api_key: str | None = None,
        tls: bool | None = None,
        tls_ca_path: Path | None = None,
        tls_cert_path: Path | None = None,
        tls_key_path: Path | None = None,
        tls_server_name: str | None = None,
        profile: str | None = None,
        config_file: Path | None = None,
        lost_after: float = 10.0,
        timeout: float = 3.0,
    ) -> None:
        for name, seconds in (("lost_after", lost_after), ("timeout", timeout)):
            if not (is_seconds(seconds) and 0 < seconds <= 86400):
                raise GraphError(f"{name} must be above 0 seconds and at most a day: {seconds!r}.")
        self._config = _load_config(
            ADDRESS=address,
            NAMESPACE=namespace,
            API_KEY=api_key,
            TLS=None if tls is None else str(tls).lower(),
            TLS_SERVER_CA_CERT_PATH=tls_ca_path,
            TLS_CLIENT_CERT_PATH=tls_cert_path,
            TLS_CLIENT_KEY_PATH=tls_key_path,
            TLS_SERVER_NAME=tls_server_name,
            PROFILE=profile,
            CONFIG_FILE=config_file,
        )
        self.address = self._config.setdefault("target_host", "localhost:7233")
        self.namespace = self._config.setdefault("namespace", "default")
        self.task_queue = task_queue or os.environ.get("TEMPORAL_TASK_QUEUE") or "stepstream"
        self.lost_after, self.timeout = lost_after, timeout
        if not _ADDRESS.fullmatch(self.address):  # not quoted, as a URL may hold a password
            raise GraphError("Give Temporal's address as HOST:PORT, such as localhost:7233.")
        self._client: Client | None = None
        self._connecting = asyncio.Lock()

    def __repr__(self) -> str:
        return f"<Temporal {self.address} {self.namespace}/{self.task_queue}>"

    def another(self) -> Self:
        """The same on a connection of its own. Two workers of one queue cannot share a client."""
        other = copy(self)
        other._client, other._connecting = None, asyncio.Lock()
        return other

    async def call(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Make a request from any event loop. Raises `UnavailableError` if it fails or is slow."""
        return await temporal_loop.run(self._call(request))

    async def _call(self, request: Callable[[Client], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(self.timeout):
                return await request(await self._connected())
        except TimeoutError:
            reason = f"no answer in {self.timeout:g} s"
        except (RPCError, RuntimeError, ValueError) as error:  # the last two are from connecting
            reason = str(error)
        raise self.unavailable(reason)  # out here, so that the unmasked error is not its context

    async def _connected(self) -> Client:
        async with self._connecting:
            if self._client is None:
                self._client = await Client.connect(**self._config)
            return self._client

    def unavailable(self, reason: str) -> UnavailableError:
        reason = reason.partition("\n\nStack backtrace")[0].replace("\n", " ")
        if key := self._config.get("api_key"):
            reason = reason.replace(key, "***")
        return UnavailableError(
            f"Temporal at {self.address} (namespace {self.namespace!r}) cannot be used: "
            f"{reason.rstrip('.')}. Check that it is up, and the address, namespace, TLS and key."
        )


def _load_config(**given: Path | None) -> ClientConnectConfig:
    """Temporal's own loader, with what is `given` in the place of the variables of those names."""
    variables = {f"TEMPORAL_{name}": os.fspath(value) for name, value in given.items() if value}
    if (file := given["CONFIG_FILE"]) and not os.path.isfile(file):
        raise GraphError(f"There is no Temporal config file at {os.fspath(file)}. Check the path.")
    try:
        return ClientConfig.load_client_connect_config(override_env_vars=os.environ | variables)
    except (OSError, RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0]  # the rest quotes the file, which may hold a key
    raise GraphError(f"Temporal's settings cannot be loaded: {reason}")
