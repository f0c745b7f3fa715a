"""Finds stepstream's adapters for the libraries that the program has imported."""

import sys
from importlib import import_module
from types import ModuleType

_ADAPTERS = {"langchain_core.messages.base": "stepstream.llm.langchain"}

GENERATED_FIELDS: dict[type, str] = {}
"""For some classes, a field that is made up for each instance and is no part of its meaning."""


def adapters() -> list[ModuleType]:
    """Importing an adapter sets it up. Each has `stored_types()` and `reducer_for(function)`."""
    loaded = sys.modules
    return [import_module(adapter) for library, adapter in _ADAPTERS.items() if library in loaded]
