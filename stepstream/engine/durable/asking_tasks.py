"""Finds the questions that a task, or any task inside it, has asked during the root's step."""

from collections.abc import Iterable

from stepstream.checkpoint.format.bodies import Address, Question
from stepstream.checkpoint.format.head import Replay


class AskingTasks(dict[Address, set[str]]):
    """The ids of each task's questions, by its address. A `Replay` says which are still open."""

    __slots__ = ()

    def add(self, question: Question) -> None:
        """Note a question for its own task, and for each that it runs inside."""
        address = question.address
        for end in range(2, len(address) + 1, 3):
            self.setdefault(address[:end], set()).add(question.id)

    def waiting(self, replay: Replay, answered: Iterable[str]) -> set[Address]:
        """The tasks that have a question open, and none among those just `answered`."""
        open_ids, answered = replay.open.keys(), set(answered)
        return {
            task
            for task, ids in self.items()
            if not open_ids.isdisjoint(ids) and answered.isdisjoint(ids)
        }

    def withdraw(self, replay: Replay, task: Address) -> list[str]:
        """Close the questions of a task that has finished without their answers."""
        return sorted(id for id in self.pop(task, ()) if replay.open.pop(id, None))


def withdraw_below(replay: Replay, address: Address) -> list[str]:
    """Close the questions of all the tasks in the subgraph at `address`."""
    asked = [id for id, q in replay.open.items() if q.address[: len(address)] == address]
    return sorted(id for id in asked if replay.open.pop(id))
