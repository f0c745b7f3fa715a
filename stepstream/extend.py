"""The five seams on which features are built. This module only exports them.

| Seam | Start with |
|---|---|
| A task's handle | `current_task`, `TaskHandle`, `OuterTask` |
| Node middleware | `Middleware`, `NodeCall` |
| A run's handle | `RunHandle`, `RunListener`, `StateEditor` |
| Store extensions | `StoreExtension`, `Table` |
| Type plugins | `TypePlugin`, `Shape`, `register_plugin` |
"""

from typing import TYPE_CHECKING

from stepstream.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.channels.reducers import ListReducer, RefusedWrite
    from stepstream.channels.schema import declared_fields, reducer_of
    from stepstream.channels.types.annotation import Annotation
    from stepstream.channels.types.hints import LocalNames, describe_value, innermost, signature_of
    from stepstream.channels.types.json_schema import move_definitions
    from stepstream.channels.types.numbers import parse_float, parse_json, plain_json
    from stepstream.channels.types.plugin import JsonKeys, TypePlugin
    from stepstream.channels.types.registry import adapted, load_plugins, plugin_of, register_plugin
    from stepstream.channels.types.shape import Shape
    from stepstream.channels.types.to_json import tool_result_json
    from stepstream.channels.types.validator import Declarations, FieldScope, Validator
    from stepstream.checkpoint.format.body_codec import BodyCodec
    from stepstream.checkpoint.sql.database import Transaction
    from stepstream.checkpoint.sql.definitions import (
        BYTES,
        FLOAT,
        INTEGER,
        SMALL_INTEGER,
        TEXT,
        AddColumn,
        AddIndex,
        AddTable,
        Column,
        Sql,
        Table,
    )
    from stepstream.checkpoint.sql.extensions import StoreExtension, thread_key, user_key
    from stepstream.checkpoint.sql.inserts import BodyColumn, ExtraRows, InsertTarget
    from stepstream.checkpoint.sql.queries import ThreadRow, find_row, from_column, to_column
    from stepstream.durations import check_duration, parse_duration
    from stepstream.engine.api.editor import StateEditor
    from stepstream.engine.api.run_handle import RunHandle, RunListener
    from stepstream.engine.durable.run_log import RunLog
    from stepstream.engine.graph.fan_out import FanOutNode
    from stepstream.engine.graph.foreign_graph import ForeignGraph
    from stepstream.engine.remote.task import RemoteTask
    from stepstream.engine.scheduler.blocking import block
    from stepstream.engine.scheduler.foreign_tasks import InnerTask, OuterTask
    from stepstream.engine.scheduler.middleware import Middleware, NodeCall, Proceed
    from stepstream.engine.scheduler.run import RunState
    from stepstream.engine.scheduler.signals import ParentCommand, Suspended
    from stepstream.engine.scheduler.task_handle import TaskHandle, current_task
    from stepstream.modes.buffer import PartSink
    from stepstream.modes.open_messages import OpenMessages

__all__ = [
    "BYTES",
    "FLOAT",
    "INTEGER",
    "SMALL_INTEGER",
    "TEXT",
    "AddColumn",
    "AddIndex",
    "AddTable",
    "Annotation",
    "BodyCodec",
    "BodyColumn",
    "Column",
    "Declarations",
    "ExtraRows",
    "FanOutNode",
    "FieldScope",
    "ForeignGraph",
    "InnerTask",
    "InsertTarget",
    "JsonKeys",
    "ListReducer",
    "LocalNames",
    "Middleware",
    "NodeCall",
    "OpenMessages",
    "OuterTask",
    "ParentCommand",
    "PartSink",
    "Proceed",
    "RefusedWrite",
    "RemoteTask",
    "RunHandle",
    "RunListener",
    "RunLog",
    "RunState",
    "Shape",
    "Sql",
    "StateEditor",
    "StoreExtension",
    "Suspended",
    "Table",
    "TaskHandle",
    "ThreadRow",
    "Transaction",
    "TypePlugin",
    "Validator",
    "adapted",
    "block",
    "check_duration",
    "current_task",
    "declared_fields",
    "describe_value",
    "find_row",
    "from_column",
    "innermost",
    "load_plugins",
    "move_definitions",
    "parse_duration",
    "parse_float",
    "parse_json",
    "plain_json",
    "plugin_of",
    "reducer_of",
    "register_plugin",
    "signature_of",
    "thread_key",
    "to_column",
    "tool_result_json",
    "user_key",
]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.channels.reducers": "ListReducer RefusedWrite",
            "stepstream.channels.schema": "declared_fields reducer_of",
            "stepstream.channels.types.annotation": "Annotation",
            "stepstream.channels.types.hints": "LocalNames describe_value innermost signature_of",
            "stepstream.channels.types.json_schema": "move_definitions",
            "stepstream.channels.types.numbers": "parse_float parse_json plain_json",
            "stepstream.channels.types.plugin": "JsonKeys TypePlugin",
            "stepstream.channels.types.registry": "adapted load_plugins plugin_of register_plugin",
            "stepstream.channels.types.shape": "Shape",
            "stepstream.channels.types.to_json": "tool_result_json",
            "stepstream.channels.types.validator": "Declarations FieldScope Validator",
            "stepstream.checkpoint.format.body_codec": "BodyCodec",
            "stepstream.checkpoint.sql.database": "Transaction",
            "stepstream.checkpoint.sql.definitions": (
                "AddColumn AddIndex AddTable BYTES Column FLOAT INTEGER SMALL_INTEGER Sql TEXT "
                "Table"
            ),
            "stepstream.checkpoint.sql.extensions": "StoreExtension thread_key user_key",
            "stepstream.checkpoint.sql.inserts": "BodyColumn ExtraRows InsertTarget",
            "stepstream.checkpoint.sql.queries": "ThreadRow find_row from_column to_column",
            "stepstream.durations": "check_duration parse_duration",
            "stepstream.engine.api.editor": "StateEditor",
            "stepstream.engine.api.run_handle": "RunHandle RunListener",
            "stepstream.engine.durable.run_log": "RunLog",
            "stepstream.engine.graph.fan_out": "FanOutNode",
            "stepstream.engine.graph.foreign_graph": "ForeignGraph",
            "stepstream.engine.scheduler.foreign_tasks": "InnerTask OuterTask",
            "stepstream.engine.remote.task": "RemoteTask",
            "stepstream.engine.scheduler.blocking": "block",
            "stepstream.engine.scheduler.middleware": "Middleware NodeCall Proceed",
            "stepstream.engine.scheduler.run": "RunState",
            "stepstream.engine.scheduler.signals": "ParentCommand Suspended",
            "stepstream.engine.scheduler.task_handle": "TaskHandle current_task",
            "stepstream.modes.buffer": "PartSink",
            "stepstream.modes.open_messages": "OpenMessages",
        },
    )
