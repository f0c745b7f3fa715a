"""Where a model is served, and which key may be sent there."""

import os
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct


class _Provider(Struct, frozen=True):
    base: str | None
    base_variables: tuple[str, ...]
    key_variable: str
    is_direct: bool = True
    path: str = ""
    """Where the OpenAI-compatible API is, for a server whose base is given without it."""


_OLLAMA = _Provider("http://localhost:11434", ("OLLAMA_API_BASE",), "OLLAMA_API_KEY", path="/v1")
# The prefixes and variables are litellm's, so that a name means the same by either route.
_PROVIDERS = {
    "openai": _Provider(
        "https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "OPENAI_API_KEY"
    ),
    "openrouter": _Provider(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_BASE",), "OPENROUTER_API_KEY"
    ),
    "hosted_vllm": _Provider(None, ("HOSTED_VLLM_API_BASE",), "HOSTED_VLLM_API_KEY"),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "anthropic": _Provider(
        "https://api.anthropic.com",
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        "ANTHROPIC_API_KEY",
        is_direct=False,
    ),
}
DIRECT_PREFIXES = tuple(prefix for prefix, known in _PROVIDERS.items() if known.is_direct)

# Each customer of these has an address of their own, so an `api_base` is the provider's host.
_SELF_ADDRESSED = ("azure", "bedrock", "databricks", "litellm_proxy", "sagemaker", "vertex_ai")


class Endpoint:
    """A model's name, address and key. The environment is read when they are used."""

    def __init__(self, name: str, api_base: str | None, api_key: str | None) -> None:
        self.name = name
        prefix, slash, rest = name.partition("/")
        self.prefix, self.model = (prefix, rest) if slash else ("", name)
        self.api_base = None if api_base is None else _checked_base(api_base, "api_base")
        self._api_key = api_key
        self._known = _PROVIDERS.get(self.prefix)

    @property
    def is_direct(self) -> bool:
        """Whether it is known to serve OpenAI's chat completions."""
        is_other_api = self.model.startswith("responses/")
        return self._known is not None and self._known.is_direct and not is_other_api

    @property
    def base(self) -> str | None:
        if self.api_base or self._known is None:
            return self.api_base
        return _base_from_environment(self._known) or self._known.base

    @property
    def host(self) -> str:
        """The address as an error may show it: a path or a query could hold a secret."""
        return urlsplit(self.base or "").netloc.rpartition("@")[2]

    @property
    def chat_url(self) -> str:
        if self.base is None:
            raise ValueError(f"The model {self.name!r} needs api_base=, the URL of its server.")
        url = urlsplit(self.base)
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        if self._known is not None and not path.endswith(self._known.path):
            path += self._known.path
        return url._replace(path=f"{path}/chat/completions").geturl()

    @property
    def trusts_environment(self) -> bool:
        """Whether this is the address that the provider's key in the environment is meant for."""
        if self.api_base is None or self.prefix.startswith(_SELF_ADDRESSED):
            return True
        if (known := self._known) is None:
            return False
        homes = (known.base, _base_from_environment(known))
        return _origin(self.api_base) in {_origin(home) for home in homes if home}

    @property
    def key(self) -> str | None:
        key = self._api_key
        if key is None and self._known is not None and self.trusts_environment:
            key = os.environ.get(self._known.key_variable)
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
        variable = self._known.key_variable if self._known else "the provider's variable"
        return f"Pass api_key=, or set {variable}."


def _base_from_environment(provider: _Provider) -> str | None:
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
