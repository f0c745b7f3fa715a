"""The rule for which fields of a state may be written from outside the graph.

A *caller* is Python code that runs the graph. It may write the fields of the graph's `input=`
class, or all of them if there is none. A *client* sends JSON to a served graph. It may write the
same fields, except those that are `Private`.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from stepstream.channels.types.hints import describe_value, field_hints
from stepstream.engine.graph.plan import Plan
from stepstream.errors import UpdateError, did_you_mean


def caller_fields(plan: Plan) -> Collection[str]:
    """The fields that a caller may write, in the order in which they were declared."""
    return plan.schema.fields if plan.input is None else field_hints(plan.input)


def client_fields(plan: Plan) -> list[str]:
    """The fields that a client may write, in the order in which they were declared."""
    return [name for name in caller_fields(plan) if name not in plan.schema.private]


def check_caller_fields(plan: Plan, names: Iterable[str], who: str) -> None:
    """Raise `UpdateError` if `input=` leaves out one of `names`. `who` starts the message.

    Without `input=` there is nothing to check here: a name that the state lacks is refused when
    the update's values are checked.
    """
    if plan.input is not None:
        reason = f"is not a field of {plan.input.__name__}, so callers cannot write it"
        _check(names, caller_fields(plan), who, reason)


def check_client_fields(plan: Plan, names: Iterable[str], who: str) -> None:
    """Raise `UpdateError` if a client may not write one of `names`. `who` starts the message.

    The message does not tell a `Private` field from one that does not exist. If `names` is a
    JSON object, its keys may be aliases.
    """
    allowed = client_fields(plan)
    if isinstance(names, Mapping):
        written = {key: named_fields(plan, {key: value}) for key, value in names.items()}
        names = [key for key, fields in written.items() if not fields.keys() <= set(allowed)]
    _check(names, allowed, who, "callers cannot write")


def named_fields(plan: Plan, data: Any) -> dict[str, Any]:
    """The JSON object `data`, with the names of the fields that it writes as its keys."""
    from stepstream.channels.json_updates import by_field_name  # most programs read no JSON

    if not isinstance(data, Mapping):
        raise UpdateError(f"The input must be a JSON object, not {describe_value(data)}.")
    return by_field_name(plan.schema, data, plan.input)


def _check(names: Iterable[str], allowed: Collection[str], who: str, reason: str) -> None:
    for name in names:
        if name not in allowed:
            raise UpdateError(f"{who} has {name!r}, which {reason}. {did_you_mean(name, allowed)}")
