"""What a library needs in order to extend stepstream."""

from typing import TYPE_CHECKING

from stepstream.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.channels.reducers import ListReducer, RefusedWrite
    from stepstream.channels.schema import reducer_of
    from stepstream.channels.types.annotation import Annotation
    from stepstream.channels.types.hints import LocalNames, describe_value, innermost
    from stepstream.channels.types.plugin import TypePlugin
    from stepstream.channels.types.registry import load_plugins, plugin_of, register_plugin
    from stepstream.channels.types.shape import Shape

__all__ = [
    "Annotation",
    "ListReducer",
    "LocalNames",
    "RefusedWrite",
    "Shape",
    "TypePlugin",
    "describe_value",
    "innermost",
    "load_plugins",
    "plugin_of",
    "reducer_of",
    "register_plugin",
]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.channels.reducers": "ListReducer RefusedWrite",
            "stepstream.channels.schema": "reducer_of",
            "stepstream.channels.types.annotation": "Annotation",
            "stepstream.channels.types.hints": "LocalNames describe_value innermost",
            "stepstream.channels.types.plugin": "TypePlugin",
            "stepstream.channels.types.registry": "load_plugins plugin_of register_plugin",
            "stepstream.channels.types.shape": "Shape",
        },
    )
