"""Where an unattended run goes from a node. The guard judges each move, as it does an agent's."""

from typing import Any

import msgspec

from stepstream.errors import did_you_mean
from stepstream.workflow.errors import Refusal, listed
from stepstream.workflow.files.definition import Workflow
from stepstream.workflow.guard import machine
from stepstream.workflow.guard.machine import State


class MoveRequest(msgspec.Struct, frozen=True):
    """What a command writes, or a person answers: `next`, or else a fan-out."""

    next: str | None = None
    items: list[str] | None = None
    template: str | None = None
    join: str | None = None
    group: str | None = None
    """Accepted so that the input of `workflow_fanout` is a choice. A run has one group at once."""


class Move(msgspec.Struct, frozen=True):
    """Run `template` for each of `items`, if there are any, and then enter `target`."""

    target: str
    template: str = ""
    items: tuple[str, ...] = ()


def decide(workflow: Workflow, state: State, given: Any) -> Move:
    """The move that the JSON `given` asks for. Raises `Refusal` if it is no legal one."""
    choice = _read(given)
    if choice.items is not None and choice.next is None:
        return _fan_out(workflow, state, choice)
    if choice.next is None or choice != MoveRequest(next=choice.next):
        raise Refusal('Give either "next", or "items" with their "template" and "join".')
    machine.transition(workflow, state, choice.next)
    return Move(choice.next)


def evident_template(workflow: Workflow, node: str) -> str | None:
    """The template of a fan-out at `node`, if the file leaves only one candidate.

    A file does not mark its templates, but a node that no edge enters can be nothing else.
    """
    entered = {workflow.entry, node}.union(*(other.next for other in workflow.nodes.values()))
    candidates = [name for name in workflow.nodes if name not in entered]
    candidates = [name for name in candidates if name not in workflow.finish]
    return candidates[0] if len(candidates) == 1 else None


def evident_join(workflow: Workflow, template: str | None) -> str | None:
    """The one node that `template` leads to, besides itself."""
    if template is None or template not in workflow.nodes:
        return None
    onward = {*workflow.nodes[template].next} - {template}
    return onward.pop() if len(onward) == 1 else None


def _read(given: Any) -> MoveRequest:
    if isinstance(given, str):
        given = {"next": given}
    elif isinstance(given, list):
        given = {"items": given}
    keys = MoveRequest.__struct_fields__
    for key in given if isinstance(given, dict) else ():
        if key not in keys:
            raise Refusal(f"There is no key {key!r}. {did_you_mean(key, keys)}")
    try:
        return msgspec.convert(given, MoveRequest)
    except msgspec.ValidationError as error:
        raise Refusal(f"{error}.") from None


def _fan_out(workflow: Workflow, state: State, choice: MoveRequest) -> Move:
    template = choice.template or evident_template(workflow, state.current)
    if template is not None:
        workflow.node(template)
    join = choice.join or evident_join(workflow, template)
    if template is None or join is None:
        missing = "template" if template is None else "join"
        raise Refusal(f'Name the "{missing}", which is one of: {listed(workflow.nodes)}.')
    state = machine.fanout(workflow, state, "", template, choice.items or (), join)
    group = state.groups[""]
    # Walk it through now, so that a `waitFor` that cannot be met is found before any branch runs.
    state = machine.transition(workflow, state, group.branches[0])
    machine.transition(workflow, state._replace(completed=state.completed + group.branches), join)
    return Move(join, template, group.items)
