"""Lets a package offer names without importing their modules at start-up.

Such a package imports the same names under `TYPE_CHECKING`, for editors and type checkers. Those in
its `__all__` are public. The others are for stepstream's own packages above it, and may change.
"""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_exports(package: str, names_by_module: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__` that imports each name on first use. Spaces separate the names."""
    homes = {name: module for module, names in names_by_module.items() for name in names.split()}

    def getattr_(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    return getattr_
