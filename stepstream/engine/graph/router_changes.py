"""Refuses a change that a router has made to its state, which would otherwise be lost."""

from collections.abc import Sequence
from typing import Any

from stepstream.channels.schema import Schema, Values
from stepstream.channels.types.checks import NOTHING
from stepstream.channels.values.comparing import same
from stepstream.channels.values.copies import Copies, models_in
from stepstream.channels.values.frozen import InPlaceError
from stepstream.channels.values.shadows import tampered
from stepstream.engine.graph.plan import Node, Task


def check_only_read(
    schema: Schema[Any],
    node: Node,
    state: Any,
    values: Values,
    copies: Copies | None,
    chosen: Sequence[Task],
) -> None:
    """Raise `InPlaceError` if the router after `node` has changed `state`, or a model in it.

    `state` was made from `values` with `copies`. A change that the router has passed on in the
    argument of a `Send` is not lost, and is allowed.
    """
    held: dict[str, Any] = values
    if copies is not None:
        held = values | copies.by_field
        _check_models(node, copies, chosen)
    _check_fields(schema, node, schema.read(state), held, chosen)


def _check_models(node: Node, copies: Copies, chosen: Sequence[Task]) -> None:
    rearranged = copies.rearranged_field()
    if rearranged is not None:
        raise tampered(f"field {rearranged!r}")
    sent: list[Any] | None = None
    for name, copy, _ in copies.changed():
        if sent is None:
            sent = [model for task in chosen for model in models_in(task.arg)]
        if not any(same(copy, model) for model in sent):
            raise _lost(node, f"changed a {type(copy).__name__} in {name!r} in place")


def _check_fields(
    schema: Schema[Any],
    node: Node,
    fields: dict[str, Any],
    held: dict[str, Any],
    chosen: Sequence[Task],
) -> None:
    for name in schema.fields:
        value = fields.get(name, NOTHING)
        if same(value, held.get(name, NOTHING)):
            continue
        sent = (_field_of(task.arg, name) for task in chosen if not task.takes_state)
        if not any(same(value, each) for each in sent):
            raise _lost(node, f"assigned {name!r} on its state object")


def _field_of(arg: Any, name: str) -> Any:
    return arg.get(name, NOTHING) if isinstance(arg, dict) else getattr(arg, name, NOTHING)


def _lost(node: Node, change: str) -> InPlaceError:
    return InPlaceError(
        f"The router after {node.name!r} {change}, but a router cannot write, so the change would "
        "be lost. Make it in a node, which can also route with Command(update=, goto=)."
    )
