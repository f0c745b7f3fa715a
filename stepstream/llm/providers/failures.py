"""From a provider's failure to a `ModelError` that says whether to retry, and holds no key."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from math import isfinite
from typing import Any

import msgspec

from stepstream.llm.errors import (
    ContextOverflowError,
    ModelError,
    RefusalError,
    is_retryable_status,
)
from stepstream.llm.providers.endpoint import Endpoint

_MOST_DETAIL = 600
_SHORTEST_SECRET = 6  # anything shorter is a placeholder, and would be found inside words
_SECRET_NAME = re.compile(r"key|token|secret|password|credential|auth", re.IGNORECASE)
_OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|exceeds? the (available )?context"
    r"|exceed_context_size|context ?window ?exceeded|(prompt|input) is too long"
    r"|longer than the (maximum model|context) length"
    r"|input token count.{0,40} exceeds the maximum|exceeded model token limit",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"\b(content_filter|content_policy_violation|ContentPolicyViolationError)\b")
# Errors whose status misleads. An empty account is a 429 that only a payment cures, and a tool call
# that the model wrote badly is a 400 that another try may well avoid.
_LASTING = re.compile(r"insufficient_quota|\(invalid_prompt\)")
_PASSING = re.compile(r"tool_use_failed|json_validate_failed")
# Gemini gives its wait in the body of an error. The quotes may be JSON's, Python's or escaped.
_RETRY_DELAY = re.compile(r"retryDelay\W{1,8}(\d{1,9}(?:\.\d+)?)s")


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
        if status == 400 and _FILTERED.search(self.detail):
            return RefusalError(f"{message}.", status=status)
        delay = _RETRY_DELAY.search(self.detail)
        return ModelError(
            f"{message}. {endpoint.key_advice}" if status == 401 else f"{message}.",
            retryable=self._could_pass(),
            retry_after=float(delay[1]) if delay else _retry_after(self.headers),
            status=status,
        )

    def _could_pass(self) -> bool:
        if self.retryable is not None:
            return self.retryable
        if _LASTING.search(self.detail):
            return False
        if _PASSING.search(self.detail):
            return True
        return self.status is None or is_retryable_status(self.status)


def cut_short() -> ProviderFailure:
    return ProviderFailure("ended its reply before it was whole")


def gave_up(reason: str) -> ProviderFailure:
    return ProviderFailure("gave up on its reply", reason)


def unsendable(what: str, advice: str = "") -> ProviderFailure:
    """A message has something that would be lost on the way. A fallback may be able to take it."""
    return ProviderFailure(f"cannot be sent {what}", advice, retryable=False)


def silent(seconds: float | None) -> ProviderFailure:
    return ProviderFailure(f"sent nothing for {seconds:g} s, which is its idle_timeout")


def refused(status: int, headers: Mapping[str, str], body: bytes) -> ProviderFailure:
    """An HTTP error."""
    if 300 <= status < 400:
        detail = "redirects are not followed, so give the final URL as api_base"
    else:
        try:
            detail = describe(msgspec.json.decode(body))
        except (ValueError, RecursionError):
            detail = body.decode(errors="replace")
    return ProviderFailure(f"answered with HTTP {status}", detail, status=status, headers=headers)


def reported(error: Any) -> ProviderFailure:
    """The `error` of an event in a stream. OpenRouter, vLLM and llama.cpp put a status in it."""
    code = error.get("code") if isinstance(error, dict) else None
    status = code if type(code) is int and 400 <= code < 600 else None
    return ProviderFailure("failed during its reply", describe(error), status=status)


def describe(error: Any) -> str:
    """The text and the kind of an error that came as JSON, with any cause that it gives."""
    if isinstance(error, list) and error:  # Gemini's compatible API wraps it in a list
        error = error[0]
    if not isinstance(error, dict):
        return str(error)
    if error.get("error"):
        return describe(error["error"])
    text = str(error.get("message") or error.get("detail") or error)
    kind = error["code"] if isinstance(error.get("code"), str) else error.get("type")
    if kind:
        text += f" ({kind})"
    match error:
        case {"metadata": {"raw": cause}}:  # OpenRouter's, from the provider behind it
            return f"{text}: {describe(cause)}"
        case {"details": details} if details:  # Google's
            return f"{text} {details}"
    return text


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
