"""Makes sure that a change to the state in place fails the run, however it was made or hidden."""

from collections.abc import Iterable, Sequence
from typing import Any

from stepstream.channels.schema import Values
from stepstream.channels.values.frozen import ATOMS
from stepstream.channels.values.lazy_dict import LazyDict
from stepstream.channels.values.lazy_lists import LazyList
from stepstream.channels.values.shadows import tampered
from stepstream.channels.values.shapes import shape_of
from stepstream.channels.values.tampering import Inspection
from stepstream.engine.graph.plan import Task

_ALLOWANCE, _STORED_ALLOWANCE = 256, 4096
"""What inspections may cost for each step, on average. Both are a fraction of what a step does."""
_BYTES_PER_COST = 40
"""An inspection costs 3 or more for each container, and the smallest takes some 120 bytes."""


class Inspector:
    """Decides when a run's state is inspected for changes that got past its frozen containers.

    An everyday state is inspected at every barrier. A large one is inspected every so many steps,
    so that the cost of a step does not grow with values that it leaves alone. In between, the log
    is safe, because whatever is packed or compared for it is checked on the spot. And a stored run
    never ends without an inspection.
    """

    __slots__ = ("_allowance", "_credit", "overhead")

    def __init__(self, is_stored: bool) -> None:
        self._allowance = _STORED_ALLOWANCE if is_stored else _ALLOWANCE
        self._credit = 0
        self.overhead = 0
        """About how many bytes the containers took that the latest inspection went through."""

    def after_step(self, values: Values, tasks: Sequence[Task]) -> None:
        """Check the state that `tasks` have run on, and their arguments, if that is due."""
        self._credit = min(self._credit, 0) + self._allowance
        if self._credit > 0:
            self.check(values, tasks)

    def check(self, values: Values, tasks: Sequence[Task] = ()) -> None:
        """Undo any changes, and raise `InPlaceError` if there were some."""
        inspection = Inspection()
        changed = [
            f"field {name!r}"
            for name, value in values.items()
            if type(value) not in ATOMS and inspection.undo(value)
        ]
        if tasks and not tasks[-1].takes_state and inspection.undo_all([t.arg for t in tasks]):
            changed.append("the argument of a Send")
        self._credit -= inspection.cost
        self.overhead = _BYTES_PER_COST * inspection.cost
        if changed:
            raise tampered(changed[0])


def undo_changes(values: Values) -> None:
    """Put back what has been changed in `values`, when nobody is left to be told."""
    Inspection().undo_all(list(values.values()))


def holds(roots: Iterable[Any], container: object) -> bool:
    """Whether `container`, the very object, is among `roots` or anywhere inside them."""
    pending, seen = list(roots), dict[int, Any]()
    while pending:
        value = pending.pop()
        if value is container:
            return True
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        if (shape := shape_of(type(value))) is not None:
            pending += shape.parts(value)
            pending += [vars(value)] if shape.guard else ()
        elif isinstance(value, LazyList | LazyDict):
            pending.append(value.peek())
        elif isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
    return False
