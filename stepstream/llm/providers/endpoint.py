"""Where a model is served, and which key may be sent there."""

import os
from urllib.parse import parse_qsl, urlsplit

from stepstream.llm.providers.quirks import Quirks, quirks_of

# litellm's way to choose one of OpenAI's two APIs is a name such as "openai/responses/gpt-5".
_API_PREFIXES = ("responses", "chat_completions")


class Endpoint:
    """A model's name, address and key. The environment is read when they are used.

    Attributes:
        name: The name as it was given.
        prefix: The provider's part of the name.
        model: The name by which the provider knows the model.
        named_api: The API that the name asks for, if any.
    """

    def __init__(self, name: str, api_base: str | None, api_key: str | None) -> None:
        self.name = name
        prefix, slash, rest = name.partition("/")
        self.prefix, self.model = (prefix, rest) if slash else ("", name)
        api, slash, rest = self.model.partition("/")
        self.named_api = api if slash and api in _API_PREFIXES else None
        if self.named_api:
            self.model = rest
        self.api_base = None if api_base is None else _checked_base(api_base, "api_base")
        self._api_key = api_key
        self._provider = quirks_of(f"{self.prefix}/")

    @property
    def is_direct(self) -> bool:
        """Whether it is known to serve OpenAI's API."""
        return self._provider.is_direct

    def quirks(self, via: str) -> Quirks:
        """What this model needs at this address, by the route `via`."""
        return quirks_of(
            f"{self.prefix}/{self.model}", urlsplit(self.base or "").hostname or "", via
        )

    @property
    def base(self) -> str | None:
        return self.api_base or _base_from_environment(self._provider) or self._provider.base

    @property
    def host(self) -> str:
        """The address as an error may show it: a path or a query could hold a secret."""
        return urlsplit(self.base or "").netloc.rpartition("@")[2]

    @property
    def server(self) -> str | None:
        """The scheme and the host, as a trace may show them."""
        return self.base and f"{urlsplit(self.base).scheme}://{self.host}"

    def url(self, path: str, *, is_compatible: bool = True) -> str:
        """The URL of `path`, in the OpenAI-compatible API or else in the server's own."""
        if self.base is None:
            raise ValueError(f"The model {self.name!r} needs api_base=, the URL of its server.")
        url = urlsplit(self.base)
        root = url.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
        root = root.removesuffix(self._provider.path)
        if is_compatible:
            root += self._provider.path
        return url._replace(path=root + path).geturl()

    @property
    def trusts_environment(self) -> bool:
        """Whether this is the address that the provider's key in the environment is meant for."""
        if self.api_base is None or self._provider.is_self_addressed:
            return True
        homes = (self._provider.base, _base_from_environment(self._provider))
        return _origin(self.api_base) in {_origin(home) for home in homes if home}

    @property
    def key(self) -> str | None:
        key, variable = self._api_key, self._provider.key_variable
        if key is None and variable and self.trusts_environment:
            key = os.environ.get(variable)
        key = (key or "").strip()  # one that was read from a file ends in a newline
        if not (key.isascii() and key.isprintable()):
            raise ValueError(f"The key of {self.name!r} has a character that no key has.")
        return key or None

    @property
    def secrets(self) -> set[str]:
        """The key, and the parts of the address where one is sometimes put."""
        url = urlsplit(self.base or "")
        return {self.key or "", url.password or "", *(value for _, value in parse_qsl(url.query))}

    @property
    def key_advice(self) -> str:
        if self._api_key is not None:
            return "Check api_key."
        if not self.trusts_environment:
            return "Pass api_key=: a key from the environment is not sent to another api_base."
        variable = self._provider.key_variable or "the provider's variable"
        return f"Pass api_key=, or set {variable}."


def _base_from_environment(provider: Quirks) -> str | None:
    for variable in provider.base_variables:
        if base := os.environ.get(variable):
            return _checked_base(base, variable)
    return None


def _checked_base(base: str, source: str) -> str:
    try:
        scheme, host, _ = _origin(base)
    except (ValueError, AttributeError):
        scheme = host = ""
    if scheme not in ("http", "https") or not host:
        raise ValueError(f"{source} must be a URL, such as 'http://localhost:8000/v1'.")
    return base.strip()


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url.strip())
    return parts.scheme, parts.hostname, parts.port
