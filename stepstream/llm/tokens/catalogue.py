"""Reads the catalogue of models and prices that litellm ships, without importing litellm.

A price there is a key such as "input_cost_per_token_above_200k_tokens_priority": what is priced,
then optionally the size of prompt from which it holds, and then the tier of service.
"""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec import Raw, json

_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "audio": "input_cost_per_audio_token",
    "reasoning": "output_cost_per_reasoning_token",
}
_THRESHOLD = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")
_FREE_PROVIDERS = ("ollama/", "ollama_chat/")


def listed_rates(
    model: str, input_tokens: int, tier: object = None, lifetime: str | None = None
) -> dict[str, float] | None:
    """The arguments of a model's `Price`, for a prompt's size, tier and cache lifetime."""
    entry = entry_of(model)
    if not entry:
        return None
    for band in entry.get("tiered_pricing", ()):  # in order of size
        if input_tokens >= band.get("range", (0,))[0]:
            entry = {**entry, **band}
    thresholds = [int(found[1]) for found in map(_THRESHOLD.fullmatch, entry) if found]
    passed = max((size for size in thresholds if input_tokens > size * 1000), default=None)
    sizes = [""] if passed is None else [f"_above_{passed}k_tokens", ""]
    tiers = [f"_{tier}", ""] if tier else [""]
    lifetimes = [f"_above_{lifetime}r", ""] if lifetime else [""]  # "1h" is "1hr" there
    suffixes = [life + size + tier for life in lifetimes for size in sizes for tier in tiers]
    rates = {}
    for name, key in _KEYS.items():
        found = [entry[key + suffix] for suffix in suffixes if key + suffix in entry]
        if found and isinstance(found[0], int | float) and found[0] >= 0:
            rates[name] = found[0] * 1e6
    if rates.get("reasoning") == entry.get(_KEYS["output"], 0) * 1e6:
        del rates["reasoning"]  # it is not listed for each size and tier, as the output's price is
    if "input" not in rates or "output" not in rates:
        return None
    # A price of 0 is also how the catalogue lists routers, and models that are billed by the hour.
    is_free = model.startswith(_FREE_PROVIDERS) or model.endswith(":free")
    return rates if rates["input"] or rates["output"] or is_free else None


@lru_cache(maxsize=256)
def entry_of(model: str) -> Mapping[str, Any]:
    """What the catalogue says of a model, which is nothing if it is not listed."""
    provider, _, name = model.replace("/responses/", "/", 1).partition("/")
    entries = _entries()
    if found := entries.get(model) or entries.get(f"{provider}/{name}"):
        entry: dict[str, Any] = json.decode(found)
        return entry
    # The models of the largest providers are listed with no prefix.
    entry = json.decode(entries[name]) if name in entries else {}
    return entry if str(entry.get("litellm_provider")).startswith(provider) else {}


@cache
def _entries() -> dict[str, Raw]:
    """The entries, each still as JSON, so that loading all takes about ten milliseconds."""
    folder = litellm_folder()
    path = folder and folder / "model_prices_and_context_window_backup.json"
    return json.decode(path.read_bytes(), type=dict[str, Raw]) if path and path.is_file() else {}


def litellm_folder() -> Path | None:
    """Where litellm is installed, found without the seconds that its import takes."""
    spec = find_spec("litellm")
    return None if spec is None or spec.origin is None else Path(spec.origin).parent
