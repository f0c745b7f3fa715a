"""Migrates the tasks that are to come, and above all the arguments of `Send`s.

A dict, or an object of the state's class, is part of a state: the subgraph's if the node is one,
and otherwise that of the node's own graph. Any other argument only has its classes renamed.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from stepstream.channels.types.hints import class_of, field_hints, is_typeddict
from stepstream.checkpoint.format.bodies import Target
from stepstream.checkpoint.format.codec import TAG, Packer, Unpacker, Unstorable, bare_name
from stepstream.checkpoint.format.head import value_of
from stepstream.checkpoint.format.ops import Put
from stepstream.engine.durable.migrations.chain import Chain, Fields
from stepstream.engine.durable.migrations.fragments import Fragments
from stepstream.engine.durable.migrations.stored_object import SET_FIELDS
from stepstream.engine.graph.plan import Plan
from stepstream.engine.graph.signatures import read_signature
from stepstream.errors import ResumeError


class SendMigrator:
    """Migrates the tasks of `plan`, whose state has `fragments`.

    `inside` gives the migrations of a node that is a graph, and a state to try them on.
    """

    def __init__(
        self,
        fragments: Fragments,
        plan: Plan | None,
        packer: Packer,
        inside: Callable[[str, Plan], tuple[Chain, Fields]],
    ) -> None:
        self._fragments, self._plan, self._packer, self._inside = fragments, plan, packer, inside
        self._below: dict[tuple[str, frozenset[str]], Fragments] = {}
        self._own_keys = cache(self._read_own_keys)

    def target(self, target: Target) -> Target:
        node = self._fragments.chain.node(target.node)
        arg = None if target.arg is None else Put(self._argument(node, value_of(target.arg)))
        return Target(node, arg, target.key)

    def _argument(self, node: str, arg: Any) -> Any:
        plan, fragments = self._plan, self._fragments
        if plan is None or type(arg) is not dict:
            return fragments.chain.classes(arg)
        given = {name: value for name, value in arg.items() if not name.startswith(TAG)}
        if (subgraph := plan.subgraph_of(node)) is not None:
            plan, fragments = subgraph, self._fragments_below(node, subgraph, given)
        renamed = fragments.chain.classes(arg)
        if TAG not in arg:
            return renamed if given.keys() <= self._own_keys(node) else fragments.argument(given)
        if bare_name(renamed[TAG]) == plan.schema.cls.__name__:
            fields = fragments.chain.fields(given)
        elif "." not in arg[TAG] or self._fits(renamed):
            return renamed
        else:
            fields = fragments.argument(given)
        hidden = {name: part for name, part in renamed.items() if name.startswith(TAG)}
        if SET_FIELDS in hidden:
            were_set = hidden[SET_FIELDS].split(",")
            names = (n for n in fields if n in were_set or fields[n] is not given.get(n, hidden))
            hidden[SET_FIELDS] = ",".join(sorted(names))
        return hidden | fields

    def _fits(self, packed: Any) -> bool:
        try:
            Unpacker(self._packer).unpack(packed)
        except Unstorable:
            return False
        return True

    def _read_own_keys(self, name: str) -> frozenset[str]:
        """The keys of the `TypedDict` that a node takes, if that is not the state."""
        assert self._plan is not None
        node = self._plan.nodes.get(name)
        if node is None or node.subgraph is not None:
            return frozenset()
        cls = class_of(read_signature(node.body, node.who, {}).input)
        is_own = cls is not None and is_typeddict(cls) and cls is not self._plan.schema.cls
        return frozenset(field_hints(cls) if is_own else ())

    def _fragments_below(self, node: str, subgraph: Plan, given: Fields) -> Fragments:
        """A subgraph that has not begun has no state, so one is made up for its migrations.

        Each field that they prove to need is None there. Only what they make of `given` is kept.
        """
        key = (node, frozenset(given))
        if key not in self._below:
            chain, known = self._inside(node, subgraph)
            state = known | given
            while chain.has_functions and (needed := _missing_field(chain, state)):
                state[needed] = None
            self._below[key] = Fragments(chain, state, subgraph.schema, is_made_up=True)
        return self._below[key]


def _missing_field(chain: Chain, state: Fields) -> str | None:
    """The field for want of which the migrations raise a `KeyError`, if they do."""
    try:
        chain.fields(state)
    except ResumeError as error:
        match error.__cause__:
            case KeyError(args=(str(name),)) if name not in state:
                return name
    return None
