"""Tells the application's code, which a node's hash follows, from that of libraries."""

import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from stepstream.channels.types.hints import innermost

_PLUMBING = frozenset(
    [
        "_abc",
        "_asyncio",
        "_contextvars",
        "_queue",
        "_ssl",
        "_thread",
        "_weakrefset",
        "anyio",
        "asyncio",
        "concurrent",
        "httpcore",
        "httpcore2",
        "logging",
        "opentelemetry",
        "queue",
        "ssl",
        "threading",
        "trio",
        "truststore",
        "urllib3",
        "weakref",
    ]
)
"""Packages whose objects change as a program runs, and are no settings: locks, pools and so on."""


class OwnCode:
    """The application's modules: all that are not installed, and the packages of its nodes."""

    def __init__(self) -> None:
        self._packages: set[str] = set()

    def add(self, body: Any) -> None:
        """The package of a node's function is the application's, even if it is installed."""
        self._packages.add(_package(getattr(innermost(body), "__module__", None)))

    def has_globals(self, module: Mapping[str, Any]) -> bool:
        """Whether the module with these globals is the application's, and not a library's."""
        package, file = _package(module.get("__name__")), str(module.get("__file__"))
        if package == "stepstream" or (package in sys.stdlib_module_names and _is_python(file)):
            return False
        return package in self._packages or not ("-packages" in file and "lib" in file.lower())

    def has_module(self, value: Any) -> bool:
        return type(value) is ModuleType and self.has_globals(vars(value))

    def has_class(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return module is None or self.has_globals(vars(module))


def is_plumbing(cls: type) -> bool:
    """Whether its instances are no settings, and go by their class alone."""
    return _package(cls.__module__) in _PLUMBING


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_python(file: str) -> bool:
    """Whether a module with this `__file__` came with Python. A built-in one has none."""
    return file == "None" or file.startswith(os.path.dirname(os.__file__))
