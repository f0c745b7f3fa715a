"""Recognizes a node's call of a graph, after a migration has changed how that call looks.

A call is matched with an earlier one by hashes of its state class and its input, which cannot be
migrated. But the head has the values that the earlier call began with, and those can. If they then
agree with the new input, the new call is matched under the earlier one's hashes.
"""

from collections.abc import Collection, Container, Mapping
from typing import Any

from msgspec.structs import replace

from stepstream.checkpoint.format.bodies import Stamp
from stepstream.checkpoint.format.codec import Packer, bare_name
from stepstream.checkpoint.format.fingerprint import fingerprint
from stepstream.checkpoint.format.head import StoredGraph
from stepstream.engine.durable.migrations.chain import Fields
from stepstream.engine.durable.migrations.upgrade import Upgrade
from stepstream.engine.graph.identity import is_another_graph
from stepstream.engine.graph.plan import OWN, Plan
from stepstream.engine.graph.rename import Rename


def former_names(plan: Plan) -> tuple[set[str], set[str]]:
    """All the names that the plan's state class has had, and all that its nodes have."""
    classes, nodes = {plan.schema.cls.__name__}, set(plan.nodes)
    for rename in (each for each in reversed(plan.migrations) if isinstance(each, Rename)):
        nodes |= rename.nodes.keys()
        for old, new in rename.classes.items():
            if (new.__name__ if isinstance(new, type) else bare_name(new)) in classes:
                classes.add(bare_name(old))
    return classes, nodes


class OutdatedCalls:
    """Those of a task's `earlier` calls that may have been made to an older version of `plan`.

    `stamp` is that of a call made now, and `kinds` has each `Stamp.kind` that it may have had.
    Raises `ResumeError` if a migration does.
    """

    def __init__(
        self,
        thread: str,
        packer: Packer,
        plan: Plan,
        stamp: Stamp,
        kinds: Container[str],
        earlier: Mapping[int, Any],
    ) -> None:
        self._packer, self._nodes = packer, former_names(plan)[1]
        self._calls: dict[int, tuple[Stamp, dict[str, str]]] = {}
        """By its number, each call's stamp and a hash of each value that it began with."""
        self._by_input: dict[tuple[str, ...], dict[tuple[str | None, ...], list[int]]] = {}
        self._current: set[tuple[str, str]] = set()
        """The kind and input of each call that has been made since the last migration."""
        for number, call in earlier.items():
            old: Stamp | None = call.stamp
            if type(call) is not StoredGraph or old is None or old.kind not in kinds:
                continue
            had = call.version.get(OWN, 0)
            if had > len(plan.migrations) or not (old.is_outdated or had < len(plan.migrations)):
                self._current.add((old.kind, old.input))
                continue
            is_another = old.caller == stamp.caller and is_another_graph(old.graph, plan)
            if not is_another and not self._nodes.isdisjoint(old.nodes or self._nodes):
                began = Upgrade(thread, packer, plan, call).entered()
                self._calls[number] = old, self._hashes(began)

    def _hashes(self, fields: Fields) -> dict[str, str]:
        return {name: fingerprint(value, self._packer) for name, value in fields.items()}

    def as_it_was(
        self, stamp: Stamp, values: Mapping[str, Any], given: Collection[str], taken: Container[int]
    ) -> Stamp:
        """`stamp`, with what the older code would have put in it for this call.

        `values` are those that the call begins with, of which its input has set the fields `given`.
        """
        if not self._calls:
            return stamp
        names, hashes = tuple(sorted(given)), self._hashes(self._packer.pack(dict(values)))
        if names not in self._by_input:
            index = self._by_input[names] = {}
            for number, (_, began) in self._calls.items():
                index.setdefault(tuple(map(began.get, names)), []).append(number)
        agreeing = self._by_input[names].get(tuple(map(hashes.get, names)), ())
        choices = [self._calls[number] for number in agreeing if number not in taken]
        if choices:
            old, _ = max(choices, key=lambda call: len(call[1].items() & hashes.items()))
            stamp = replace(stamp, input=old.input)
        elif (stamp.kind, stamp.input) in self._current:
            return stamp
        else:
            old, _ = next(iter(self._calls.values()))
        is_renamed = old.nodes != stamp.nodes
        return replace(stamp, kind=old.kind, nodes=tuple(self._nodes) if is_renamed else old.nodes)
