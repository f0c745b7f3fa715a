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
    from stepstream.checkpoint.format.body_codec import BodyCodec
    from stepstream.checkpoint.sql.definitions import (
        BYTES,
        FLOAT,
        INTEGER,
        TEXT,
        AddColumn,
        AddIndex,
        AddTable,
        Column,
        Sql,
        Table,
    )
    from stepstream.checkpoint.sql.extensions import StoreExtension, thread_key
    from stepstream.checkpoint.sql.inserts import ExtraRows, InsertTarget
    from stepstream.checkpoint.sql.queries import ThreadRow, find_row, from_column, to_column

__all__ = [
    "BYTES",
    "FLOAT",
    "INTEGER",
    "TEXT",
    "AddColumn",
    "AddIndex",
    "AddTable",
    "Annotation",
    "BodyCodec",
    "Column",
    "ExtraRows",
    "InsertTarget",
    "ListReducer",
    "LocalNames",
    "RefusedWrite",
    "Shape",
    "Sql",
    "StoreExtension",
    "Table",
    "ThreadRow",
    "TypePlugin",
    "describe_value",
    "find_row",
    "from_column",
    "innermost",
    "load_plugins",
    "plugin_of",
    "reducer_of",
    "register_plugin",
    "thread_key",
    "to_column",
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
            "stepstream.checkpoint.format.body_codec": "BodyCodec",
            "stepstream.checkpoint.sql.definitions": (
                "BYTES FLOAT INTEGER TEXT AddColumn AddIndex AddTable Column Sql Table"
            ),
            "stepstream.checkpoint.sql.extensions": "StoreExtension thread_key",
            "stepstream.checkpoint.sql.inserts": "ExtraRows InsertTarget",
            "stepstream.checkpoint.sql.queries": "ThreadRow find_row from_column to_column",
        },
    )
