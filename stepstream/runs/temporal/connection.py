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

    Args:
        address: The service, as `HOST:PORT`. By default, `localhost:7233`.
        namespace: Temporal's namespace. By default, `default`.
        task_queue: The queue on which servers put runs for workers. By default, `stepstream`.
        api_key: A key for the service. It turns TLS on, and is never printed.
        tls: Whether to use TLS. By default it is on with a key or any other TLS setting.
        tls_ca_path: The CA certificate by which to check the service, in place of the system's.
        tls_cert_path: This client's certificate.
        tls_key_path: The private key of that certificate.
        tls_server_name: The name that the service's certificate must have. By default, the host.
        profile: Which profile of the config file to read.
        config_file: The config file. By default, that of Temporal's CLI.
        lost_after: The seconds of silence after which a worker loses its runs. Give servers and
            workers the same.
        timeout: The seconds after which a call to Temporal is given up.

    Raises:
        GraphError: The address is not `HOST:PORT`, a time is not above 0 and at most a day, or the
            settings cannot be loaded.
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
        """Make a request of Temporal, from any event loop.

        Args:
            request: An async function of Temporal's client.

        Returns:
            What `request` returned.

        Raises:
            UnavailableError: The request failed, or took longer than `timeout`.
        """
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
        """Make the error that says that this service cannot be used.

        Args:
            reason: What went wrong. The API key is masked in it.
        """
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
