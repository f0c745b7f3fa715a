"""Gives each graph that a node calls its own past when the node runs again.

The log keeps a called graph's progress under a number. After an answer or a crash the node runs
from its top, and its calls may come in another order, so each is matched with an earlier one by its
`Stamp`. In order of preference, a call repeats:

1. an earlier call of the same graph with the same input;
2. one with the same input, of a graph that a deploy has since changed into this one;
3. if it is made in order, the next call that was made so, though its input has changed, by a
   timestamp say. Not after `update_state`, since the change may then be what the update was for.

A call is *in order* if the node's own task or thread makes it. One from a task or thread that the
node has started has no sure place among the others. If nothing matches, the call starts afresh.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from msgspec.structs import replace

from stepstream.channels.values.comparing import same
from stepstream.checkpoint.format.bodies import Stamp
from stepstream.engine.graph.identity import family_of, is_another_graph
from stepstream.engine.graph.plan import Plan

_Graph = tuple[str, tuple[str, ...]]
"""A graph's identity, and the names of its nodes."""
_Queues = dict[_Graph, deque[int]]
"""The numbers of earlier calls, oldest first, by the graph that each was made to."""


class Indistinct(Exception):
    """A call cannot be told from another. The message says what they have in common."""


class CallMatcher:
    """Matches one attempt's calls with `earlier`, the progress of the task's calls by number.

    `taken` has the numbers that the attempt has used, and is added to. `answered` gives those of
    the earlier calls in which a question has been answered.
    """

    def __init__(
        self,
        earlier: Mapping[int, Any],
        taken: set[int],
        updates: int,
        answered: Callable[[], set[int]],
    ) -> None:
        self._earlier = {n: call for n, call in sorted(earlier.items()) if call.stamp is not None}
        self._taken, self._updates, self._answered = taken, updates, answered
        self._by_input: dict[tuple[str, str], _Queues] = defaultdict(dict)
        self._in_order: dict[str, _Queues] = defaultdict(dict)
        for number, call in self._earlier.items():
            stamp: Stamp = call.stamp
            graph = (stamp.graph, stamp.nodes)
            self._by_input[stamp.kind, stamp.input].setdefault(graph, deque()).append(number)
            if not stamp.key and stamp.updates == updates:
                self._in_order[stamp.kind].setdefault(graph, deque()).append(number)
        stamps = [call.stamp for call in self._earlier.values()]
        self.has_format_1_calls = any(not stamp.graph for stamp in stamps)
        self._keys = {stamp.key for stamp in stamps}
        self._key_counts = Counter[str]()
        self._twins = {_likeness(stamp) for stamp in stamps if stamp.has_twin}
        self._callees: dict[str, tuple[Plan, Any]] = {}
        """For each likeness, the graph and context of the first call with it in this attempt."""
        self._recalled: set[str] = set()
        """Likenesses and families for which this attempt has found an earlier call."""
        self._given_away: set[str] = set()
        """The likenesses of earlier calls that were matched by rule 2 or 3."""
        self._misses: dict[str, int] = {}
        self._plans: dict[str, Plan] = {}
        """The graphs that this attempt has called, by identity."""
        self._is_another = cache(is_another_graph)

    def match(
        self, stamp: Stamp, is_in_order: bool, plan: Plan, context: Any, old_input: str = ""
    ) -> tuple[int | None, Stamp]:
        """The number and stamp of the call that this one repeats, or None and a stamp to store.

        `old_input` is the hash that format 1 had for the input. Raises `Indistinct`.
        """
        likeness, family = _likeness(stamp), family_of(stamp.graph)
        first_plan, first_context = self._callees.setdefault(likeness, (plan, context))
        has_twin = not is_in_order and not (first_plan is plan and same(first_context, context))
        self._plans[stamp.graph] = plan
        number = self._exact(stamp, is_in_order, has_twin)
        if number is None and old_input:
            number = self._from_format_1(stamp, old_input, is_in_order)
        if number is None:
            number = self._changed(stamp, is_in_order)
        if number is not None:
            self._recalled.update((likeness, family))
            return number, self._earlier[number].stamp
        key = "" if is_in_order else self._new_key(stamp)
        misses = 0 if family in self._recalled else self._count_misses(family)
        return None, replace(stamp, key=key, has_twin=has_twin, misses=misses)

    def _exact(self, stamp: Stamp, is_in_order: bool, has_twin: bool) -> int | None:
        likeness, queues = _likeness(stamp), self._by_input[stamp.kind, stamp.input]
        queue = self._untaken(queues.get((stamp.graph, stamp.nodes), deque()))
        has_choice = not is_in_order and len(queue) > 1 and likeness in self._twins
        if has_choice or (has_twin and likeness in self._recalled):
            raise Indistinct(
                "it calls two graphs that look alike, or one graph with two contexts, side by "
                "side and with the same input. Make the inputs differ, or make the calls one "
                "after the other"
            )
        if not queue and likeness in self._given_away:
            raise Indistinct(
                "its calls have changed both their order and their inputs or graphs, so an "
                "earlier call was taken for this one. Make the calls in the same order each time"
            )
        return queue[0] if queue else None

    def _from_format_1(self, stamp: Stamp, old_input: str, is_in_order: bool) -> int | None:
        """Format 1 did not say which graph was called, but one that is unfinished names nodes."""
        queue = self._untaken(self._by_input[stamp.kind, old_input].get(("", ()), deque()))
        finished = None
        for number in (number for number in queue if number not in self._taken):
            pending = _pending(self._earlier[number])
            if pending.issubset(stamp.nodes) and (pending or is_in_order):
                return number
            if not pending and finished is None:
                finished = number
        return finished

    def _changed(self, stamp: Stamp, is_in_order: bool) -> int | None:
        """Rules 2 and 3."""
        choices = self._versions(stamp, self._by_input[stamp.kind, stamp.input], is_in_order)
        if is_in_order and not choices:
            choices = self._versions(stamp, self._in_order[stamp.kind], is_in_order)
        family = family_of(stamp.graph)
        choices = {g: n for g, n in choices.items() if family_of(g) == family} or choices
        if len(choices) > 1 and not is_in_order:
            raise Indistinct(
                "it called several graphs side by side with the same input, and none of them is "
                "as it was then. Put the earlier code back"
            )
        if not choices:
            return None
        number = choices.get(stamp.graph) or min(choices.values())
        self._given_away.add(_likeness(self._earlier[number].stamp))
        return number

    def _versions(self, stamp: Stamp, queues: _Queues, is_in_order: bool) -> dict[str, int]:
        """The next call in each of `queues` whose graph may be the stamp's, by that identity."""
        return {
            graph: queue[0]
            for (graph, _), queue in queues.items()
            if self._untaken(queue) and self._may_be(self._earlier[queue[0]], stamp, is_in_order)
        }

    def _may_be(self, call: Any, stamp: Stamp, is_in_order: bool) -> bool:
        """Whether the graph of the earlier `call` is the stamp's, or an older version of it."""
        old: Stamp = call.stamp
        if old.graph in (stamp.graph, ""):
            return True
        if old.graph in self._plans:
            return False
        if old.caller == stamp.caller and self._is_another(old.graph, self._plans[stamp.graph]):
            return False
        # If no node is left of an unfinished graph, restoring it fails and names what is missing.
        return not set(old.nodes).isdisjoint(stamp.nodes) or (is_in_order and bool(_pending(call)))

    def _untaken(self, queue: deque[int]) -> deque[int]:
        """`queue`, which now begins with a number that is not taken, or is empty."""
        while queue and queue[0] in self._taken:
            queue.popleft()
        return queue

    def _new_key(self, stamp: Stamp) -> str:
        likeness = stamp.kind + family_of(stamp.graph) + stamp.input
        while True:
            self._key_counts[likeness] += 1
            key = f"{likeness}{self._key_counts[likeness]}"
            if key not in self._keys:
                return key

    def _count_misses(self, family: str) -> int:
        """How many attempts in a row have started this graph afresh, and left an answer unread."""
        if family not in self._misses:
            before = [
                stamp.misses
                for stamp in (self._unread() if self._earlier else [])
                if family_of(stamp.graph) == family and stamp.updates == self._updates
            ]
            self._misses[family] = max(before, default=-1) + 1
        return self._misses[family]

    def _unread(self) -> list[Stamp]:
        """The earlier calls that were given an answer, and have been neither repeated nor ended."""
        numbers = (self._answered() & self._earlier.keys()) - self._taken
        calls = map(self._earlier.__getitem__, numbers)
        return [call.stamp for call in calls if _pending(call)]


def _pending(call: Any) -> set[str]:
    """The nodes that a call which was loaded from the log has yet to run."""
    return {task.node for task in getattr(call, "tasks", ())}


def _likeness(stamp: Stamp) -> str:
    """What is the same for two calls of one graph with one input."""
    return stamp.kind + stamp.graph + stamp.input
