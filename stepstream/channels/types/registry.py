"""The table of type plugins, which says who knows about a class.

The core knows the standard library's types and msgspec's, and asks a plugin about any other. A
plugin that is registered by name is imported only after the program has imported its library, so
a program pays nothing for the libraries that it does not use.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import TypeVar

from stepstream.builtin_plugins import BUILTIN_PLUGINS
from stepstream.channels.types.plugin import TypePlugin

T = TypeVar("T")

_NO_PLUGIN = TypePlugin()
_cache_clearers: list[Callable[[], None]] = []


class _Entry:
    """One registered plugin. Until it is loaded, it is only the `path` of its class."""

    def __init__(self, plugin: TypePlugin | None, path: str = "", library: str = "") -> None:
        self.plugin, self.path, self.library = plugin, path, library

    def load(self) -> None:
        """Import the plugin. There is no lock: two threads that race make equal plugins."""
        module, _, name = self.path.partition(":")
        plugin = getattr(import_module(module), name)()
        if not isinstance(plugin, TypePlugin):
            raise TypeError(f"{self.path} was registered as a plugin, but is not a TypePlugin.")
        self.plugin = plugin
        _clear_caches()


_entries = [_Entry(None, path, library) for library, path in BUILTIN_PLUGINS.items()]


def register_plugin(plugin: TypePlugin | str, *, library: str | None = None) -> None:
    """Add a type plugin to this process. Do so before building a graph that uses its classes.

    Args:
        plugin: The plugin, or the path of its class, as "package.module:Class".
        library: With a path, the name of the library's module. The plugin is imported, and made
            with no arguments, only after the program has imported that module.

    Raises:
        TypeError: `plugin` is neither a `TypePlugin` alone nor a path with a `library`.

    Example:
        ```python
        register_plugin("shop.plugins:MoneyPlugin", library="moneyed")
        ```
    """
    if isinstance(plugin, TypePlugin) and library is None:
        _entries.append(_Entry(plugin))
    elif isinstance(plugin, str) and ":" in plugin and library:
        _entries.append(_Entry(None, plugin, library))
    else:
        raise TypeError(
            "register_plugin takes an instance of TypePlugin, or a path such as "
            f"'package.module:Class' together with library=, not {plugin!r} with {library=}."
        )
    _clear_caches()


def load_plugins() -> list[TypePlugin]:
    """Load the plugins of the libraries that the program has imported so far.

    Returns:
        Every plugin that is in force, the last registered first.
    """
    plugins = []
    for entry in reversed(_entries):
        if entry.plugin is None and entry.library in sys.modules:
            entry.load()
        if entry.plugin is not None:
            plugins.append(entry.plugin)
    return plugins


def import_library_of(class_path: str) -> None:
    """Import the library that a stored class is from, if a plugin is registered for it by name."""
    for entry in _entries:
        if entry.plugin is None and class_path.startswith(f"{entry.library}."):
            with suppress(ImportError):  # whoever looks for the class says that it is missing
                import_module(entry.library)


def cached_by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Cache a function whose answer for a class holds until another plugin arrives."""
    cached = lru_cache(maxsize=4096)(function)
    _cache_clearers.append(cached.cache_clear)
    return cached


def _clear_caches() -> None:
    for clear in _cache_clearers:
        clear()


@cached_by_class
def plugin_of(cls: type) -> TypePlugin:
    """Find the plugin that owns a class.

    Args:
        cls: Any class.

    Returns:
        Its owner. If it has none, a plugin that leaves everything to stepstream's own rules.
    """
    return next((plugin for plugin in load_plugins() if plugin.owns(cls)), _NO_PLUGIN)


def adapted(value: object, cls: type[T]) -> T | None:
    """Ask the plugins for stepstream's counterpart of another library's object.

    Args:
        value: The object.
        cls: The class that is wanted.

    Returns:
        What the first plugin that knows `value` makes of it, or None.
    """
    offers = (plugin.adapt(value, cls) for plugin in load_plugins())
    return next((offer for offer in offers if offer is not None), None)


def advice_on(cls: type) -> str | None:
    """What a plugin has to say about a class that is easily used by mistake, if anything."""
    return next(filter(None, (plugin.advice(cls) for plugin in load_plugins())), None)
