"""Gives each graph that a node calls its own past when the node runs again.

The log keeps a called graph's progress under a number. After an answer, a crash or a retry the node
runs from its top, and its calls may come in another order, so each is matched with an earlier one
by its `Stamp`. In order of preference, a call repeats:

1. an earlier call of the same graph with the same input;
2. one with the same input, of a graph that a deploy has since changed into this one;
3. if it is made in order, the next call that was made so, if only the time in its input differs.

A call is *in order* if the node's own task or thread makes it. One from a task or thread that the
node has started has no sure place among the others. If nothing matches, the call starts afresh.

That leaves a call which may be an earlier one with a fresh draft in its input, or may be for the
next item of a list that has shrunk. Going on with the earlier call would be wrong for the second,
and starting over would repeat its effects for the first. So the call starts over only where the
earlier one has nothing to lose, and is refused otherwise.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stepstream.channels.values.comparing import same
from stepstream.checkpoint.format.bodies import Stamp
from stepstream.checkpoint.format.head import StoredGraph
from stepstream.engine.graph.identity import family_of, is_another_graph
from stepstream.engine.graph.plan import Plan

_Graph = tuple[str, tuple[str, ...]]
"""A graph's identity, and the names of its nodes."""
_Queues = dict[_Graph, deque[int]]
"""The numbers of earlier calls, oldest first, by the graph that each was made to."""


class Indistinct(Exception):
    """A call cannot be told from another. The message says what they have in common."""


class Remembered(Struct):
    """What the log holds of a task's questions and effects. Calls go by their numbers."""

    has_asked: bool = False
    """Whether the task, or any graph below it, has asked a question."""
    answered: set[int] = set()
    """The calls in which a question has been answered."""
    with_effects: set[int] = set()
    """The calls in which `rt.once` has stored a result, or whose failure is stored."""


class Match(Struct):
    """The number that a call takes, or None for a new one, and the stamp that it goes by."""

    number: int | None
    stamp: Stamp
    starts_over: bool = False
    """Whether the progress of the earlier call with that number is to be dropped."""


class CallMatcher:
    """Matches one attempt's calls with those that its task has made before, by their numbers.

    `in_progress` has the progress of such calls, and `past` the stamps of calls whose progress a
    retry may have dropped. `taken` has the numbers that the attempt has used, and is added to.
    `updates` is `Replay.updates`.
    """

    def __init__(
        self,
        in_progress: Mapping[int, Any],
        past: Mapping[int, Stamp],
        taken: set[int],
        updates: int,
        remembered: Callable[[], Remembered],
    ) -> None:
        self._dropped = past.keys() - in_progress.keys()
        earlier = {n: StoredGraph(stamp=past[n]) for n in self._dropped} | dict(in_progress)
        self._earlier: dict[int, Any] = {
            number: call for number, call in sorted(earlier.items()) if call.stamp is not None
        }
        self._taken, self._updates, self._remembered = taken, updates, cache(remembered)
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
        self.has_outdated_calls = any(stamp.is_outdated for stamp in stamps)
        self.outdated: dict[tuple[str, str], Any] = {}
        """By the kind and identity of a graph with migrations, its `OutdatedCalls`."""
        self._keys = {stamp.key for stamp in stamps}
        self._key_counts = Counter[str]()
        self._twins = {_likeness(stamp) for stamp in stamps if stamp.has_twin}
        self._callees: dict[str, tuple[Plan, Any]] = {}
        """For each likeness, the graph and context of the first call with it in this attempt."""
        self._recalled: set[str] = set()
        """Likenesses and families for which this attempt has found an earlier call."""
        self._given_away: set[str] = set()
        """The likenesses of earlier calls that were matched by rule 2 or 3."""
        self._latest = 0
        """The highest number that a call in order has been matched with."""
        self._misses: dict[str, int] = {}
        self._plans: dict[str, Plan] = {}
        """The graphs that this attempt has called, by identity."""
        self._is_another = cache(is_another_graph)

    def match(
        self, stamp: Stamp, is_in_order: bool, plan: Plan, context: Any, old_input: str = ""
    ) -> Match:
        """Find the call that this one repeats, or else give it a stamp to store.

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
            number = self._with_another_graph(stamp, is_in_order)
        if number is None and is_in_order:
            number = self._next_in_order(stamp)
        if number is not None:
            earlier: Stamp = self._earlier[number].stamp
            if is_in_order:
                self._latest = max(self._latest, number)
            doubt = _doubt(earlier, stamp)
            if doubt is None:
                self._recalled.update((likeness, family))
                if _likeness(earlier) != likeness and self._is_of_consequence(number):
                    self._given_away.add(_likeness(earlier))
                return Match(number, earlier)
            if self._has_something_to_lose(number):
                raise Indistinct(doubt)
            if is_in_order:  # with its place it keeps its answers, if it asks with the same values
                return Match(number, stamp, starts_over=True)
        key = "" if is_in_order else self._new_key(stamp)
        misses = 0 if family in self._recalled else self._count_misses(family)
        return Match(None, replace(stamp, key=key, has_twin=has_twin, misses=misses))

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

    def _with_another_graph(self, stamp: Stamp, is_in_order: bool) -> int | None:
        """An earlier call with the same input, whose graph may be an older version of this one."""
        choices = self._versions(stamp, self._by_input[stamp.kind, stamp.input], is_in_order)
        if len(choices) > 1 and not is_in_order:
            raise Indistinct(
                "it called several graphs side by side with the same input, and none of them is "
                "as it was then. Put the earlier code back"
            )
        return min(choices.values(), default=None)

    def _next_in_order(self, stamp: Stamp) -> int | None:
        """The earlier call whose turn it is. Calls that the node has skipped are passed over."""
        queues = self._in_order[stamp.kind]
        for queue in queues.values():
            while queue and queue[0] < self._latest:
                queue.popleft()
        choices = self._versions(stamp, queues, is_in_order=True)
        return choices.get(stamp.graph) or min(choices.values(), default=None)

    def _has_something_to_lose(self, number: int) -> bool:
        """Whether starting an earlier call over could repeat what must happen only once.

        After a crash or a failure, steps may run again. After a question, they are known not to.
        """
        call, remembered = self._earlier[number], self._remembered()
        is_at_start = type(call) is StoredGraph and not (call.step or call.results or call.children)
        return number in remembered.with_effects or (remembered.has_asked and not is_at_start)

    def _is_of_consequence(self, number: int) -> bool:
        """Whether a call that takes the earlier one's number gets anything of that call with it."""
        return number not in self._dropped or self._has_something_to_lose(number)

    def _versions(self, stamp: Stamp, queues: _Queues, is_in_order: bool) -> dict[str, int]:
        """The next call in each of `queues` whose graph may be the stamp's, by that identity.

        If any of those graphs is of the stamp's family, the others are left out.
        """
        versions = {
            graph: queue[0]
            for (graph, _), queue in queues.items()
            if self._untaken(queue) and self._may_be(self._earlier[queue[0]], stamp, is_in_order)
        }
        family = family_of(stamp.graph)
        return {g: n for g, n in versions.items() if family_of(g) == family} or versions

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
        numbers = (self._remembered().answered & self._earlier.keys()) - self._taken
        calls = map(self._earlier.__getitem__, numbers)
        return [call.stamp for call in calls if _pending(call)]


def _doubt(earlier: Stamp, stamp: Stamp) -> str | None:
    """Why a call might not be the `earlier` one that it comes closest to. None if it is."""
    if not earlier.graph:  # format 1 has too little to go by, and promised to go by the order
        return None
    is_same_but_for_time = stamp.timeless_input and stamp.timeless_input == earlier.timeless_input
    if stamp.input != earlier.input and not is_same_but_for_time:
        return (
            "it now gives one of them another input, and starting that graph over would repeat "
            "what it has done. Make what changes, such as a draft or a work list, with rt.once"
        )
    is_same_graph = earlier.graph == stamp.graph or earlier.own_settings == stamp.own_settings
    if stamp.own_settings and not is_same_graph:
        return (
            "it builds graphs and calls them side by side, and this one may or may not be an "
            "earlier one with new settings. Build them outside the node"
        )
    return None


def _pending(call: Any) -> set[str]:
    """The nodes that a call which was loaded from the log has yet to run."""
    return {task.node for task in getattr(call, "tasks", ())}


def _likeness(stamp: Stamp) -> str:
    """What is the same for two calls of one graph with one input."""
    return stamp.kind + stamp.graph + stamp.input
