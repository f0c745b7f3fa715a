"""From a provider's failure to a `ModelError` that says whether to retry, and holds no key."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from math import isfinite
from typing import Any

import msgspec

from stepstream.llm.errors import ContextOverflowError, ModelError, is_retryable_status
from stepstream.llm.providers.endpoint import Endpoint

_MOST_DETAIL = 600
_SHORTEST_SECRET = 6  # anything shorter is a placeholder, and would be found inside words
_SECRET_NAME = re.compile(r"key|token|secret|password|credential|auth", re.IGNORECASE)
_OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|exceeds? the (available )?context"
    r"|exceed_context_size|context ?window ?exceeded|(prompt|input) is too long"
    r"|longer than the maximum model length",
    re.IGNORECASE,
)


class ProviderFailure(Exception):
    """What went wrong, in words that may still hold a key. `as_error` makes it fit to raise."""

    def __init__(
        self,
        what: str,
        detail: str = "",
        *,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
        retryable: bool | None = None,
    ) -> None:
        super().__init__(what)
        self.what = what
        self.detail = detail
        self.status = status
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}
        self.retryable = retryable

    def as_error(self, endpoint: Endpoint, options: Mapping[str, Any]) -> ModelError:
        status = self.status
        place = f" at {endpoint.host}" if endpoint.host else ""
        message = f"The model {endpoint.name!r}{place} {self.what}"
        if detail := _redacted(self.detail, endpoint, options):
            message += f": {detail.rstrip('.')}"
        if status != 429 and _OVERFLOW.search(self.detail):
            advice = "Shorten the conversation, for example with fit()."
            return ContextOverflowError(f"{message}. {advice}", status=status)
        return ModelError(
            f"{message}. {endpoint.key_advice}" if status == 401 else f"{message}.",
            retryable=self._could_pass(),
            retry_after=_retry_after(self.headers),
            status=status,
        )

    def _could_pass(self) -> bool:
        if self.retryable is not None:
            return self.retryable
        if "insufficient_quota" in self.detail:  # a 429 that only a payment cures
            return False
        return self.status is None or is_retryable_status(self.status)


def cut_short() -> ProviderFailure:
    return ProviderFailure("ended its reply before it was whole")


def silent(seconds: float | None) -> ProviderFailure:
    return ProviderFailure(f"sent nothing for {seconds:g} s, which is its idle_timeout")


def refused(status: int, headers: Mapping[str, str], body: bytes) -> ProviderFailure:
    """An HTTP error."""
    if 300 <= status < 400:
        detail = "redirects are not followed, so give the final URL as api_base"
    else:
        try:
            detail = _describe(msgspec.json.decode(body))
        except (ValueError, RecursionError):
            detail = body.decode(errors="replace")
    return ProviderFailure(f"answered with HTTP {status}", detail, status=status, headers=headers)


def reported(error: Any) -> ProviderFailure:
    """The `error` of an event in a stream. OpenRouter, vLLM and llama.cpp put a status in it."""
    code = error.get("code") if isinstance(error, dict) else None
    status = code if type(code) is int and 400 <= code < 600 else None
    return ProviderFailure("failed during its reply", _describe(error), status=status)


def _describe(error: Any) -> str:
    if not isinstance(error, dict):
        return str(error)
    if error.get("error"):
        return _describe(error["error"])
    text = str(error.get("message") or error.get("detail") or error)
    kind = error["code"] if isinstance(error.get("code"), str) else error.get("type")
    return f"{text} ({kind})" if kind else text


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        value = headers.get(name, "")
        try:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value) * unit
        except (ValueError, OverflowError):
            continue
        if isfinite(seconds):
            return max(seconds, 0.0)
    return None


def _redacted(text: str, endpoint: Endpoint, options: Mapping[str, Any]) -> str:
    """Servers echo the key that they refuse, and litellm may have found one by itself."""
    secrets = {*endpoint.secrets, *_secrets(options), *_secrets(os.environ)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    text = " ".join(text.split())
    return text if len(text) <= _MOST_DETAIL else f"{text[:_MOST_DETAIL]} [and more]"


def _secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and _SECRET_NAME.search(str(name)):
            yield value.removeprefix("Bearer ").strip()
