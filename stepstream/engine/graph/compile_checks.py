"""Checks the options of `compile` and `add_node`, and how a graph fits with its subgraphs."""

import sys
from collections.abc import Iterable
from enum import Enum
from typing import Any

from stepstream.channels.schema import Schema
from stepstream.channels.values.shapes import shape_of
from stepstream.control import Codec
from stepstream.engine.graph.plan import Node, Plan
from stepstream.engine.graph.retry import Retry, is_seconds
from stepstream.errors import GraphError


def check_policy(retry: object, timeout: object) -> None:
    if retry is not None and not isinstance(retry, Retry):
        raise GraphError(f"retry must be a Retry, such as Retry(attempts=3), not {retry!r}.")
    if timeout is not None and not (is_seconds(timeout) and timeout):
        raise GraphError(f"timeout must be a number of seconds above 0, or None, not {timeout!r}.")


def check_listed_types(types: Iterable[type | Codec[Any]]) -> tuple[type | Codec[Any], ...]:
    """The entries of `types=`, each of which must be a storable class or a `Codec`."""
    listed: tuple[Any, ...] = tuple(types) if isinstance(types, Iterable) else (None,)
    if not all(isinstance(entry, type | Codec) for entry in listed):
        raise GraphError("types takes a list of classes and Codec(cls, encode, decode) entries.")
    for cls in (entry for entry in listed if isinstance(entry, type)):
        if (
            shape_of(cls) is None
            and not issubclass(cls, Enum | str | bytes | int | float)
            and cls.__module__ not in sys.stdlib_module_names
        ):
            raise GraphError(
                f"{cls.__name__} in types is neither a model nor an enum, so it needs a codec: "
                f"Codec({cls.__name__}, encode, decode)."
            )
    if any(isinstance(entry, Codec) for entry in listed):
        from stepstream.channels.types.to_json import note_codecs  # few programs need it

        note_codecs(listed)
    return listed


def check_subgraphs(schema: Schema[Any], nodes: Iterable[Node]) -> list[Plan]:
    """The plans of the nodes that are graphs. Refuses one that would stream a private field."""
    plans: dict[Plan, None] = {}
    for node in nodes:
        if node.subgraph is not None:
            inner = node.subgraph.schema
            for name in (schema.private.keys() & inner.fields.keys()) - inner.private.keys():
                raise GraphError(
                    f"Field {name!r} is Private, but subgraph {node.name!r} would stream it. "
                    "Mark it Private there too."
                )
            plans[node.subgraph] = None
    return list(plans)
