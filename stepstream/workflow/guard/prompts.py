"""A workflow and its state as text, for people and for the agent's prompt."""

from stepstream.workflow.errors import listed
from stepstream.workflow.files.definition import TRANSITION_TOOL, Workflow
from stepstream.workflow.guard import machine
from stepstream.workflow.guard.machine import State


def summary(workflow: Workflow, state: State) -> str:
    node = workflow.node(state.current)
    template, item = workflow.split(state.current)
    facts = {
        "node": state.current,
        "template": template if item else "",
        "finish": "yes" if state.current in workflow.finish else "",
        "description": node.description,
        "allowedTools": listed(node.allowed_tools),
        "next": listed(node.next),
        "waitFor": ", ".join(node.wait_for),
        "available": ", ".join(state.available),
        "completed": ", ".join(state.completed),
    }
    return "\n".join(f"{label}: {fact}" for label, fact in facts.items() if fact)


def prompt(workflow: Workflow, state: State) -> str:
    """What to add to the agent's system prompt."""
    advice = (
        f"When this node's work is done, or you need another node's tools, call {TRANSITION_TOOL}. "
        "That completes this node."
    )
    if state.current in workflow.finish:
        advice = "The workflow has finished, and this node's limits still hold."
    return (
        f"# Workflow {workflow.name}\n\n"
        "The user has set a process for this work. A tool call that it does not allow is refused, "
        "and will be refused again if you repeat it.\n\n"
        f"{summary(workflow, state)}\n\n"
        f"{advice} Legal targets: {listed(machine.targets(workflow, state))}."
    )


def edges(workflow: Workflow, state: State | None) -> str:
    """A line for each node, then one for each fan-out."""
    lines = [f"{name} -> {listed(node.next)}" for name, node in workflow.nodes.items()]
    for name, group in (state.groups if state else {}).items():
        lines.append(f"{name}: {listed(group.branches)} -> {group.join}")
    return "\n".join(lines)


def mermaid(workflow: Workflow, state: State | None) -> str:
    """A flowchart. Branches and `waitFor` are dotted, and the current node is bold."""
    links = [(name, "-->", to) for name, node in workflow.nodes.items() for to in node.next]
    for name, node in workflow.nodes.items():
        links += [(awaited, "-. waitFor .->", name) for awaited in node.wait_for]
    for group in (state.groups if state else {}).values():
        links += [(branch, "-.->", group.join) for branch in group.branches]
    names = [*workflow.nodes, *(source for source, _, _ in links)]
    ids = {name: f"n{index}" for index, name in enumerate(dict.fromkeys(names))}
    lines = []
    for name, id_ in ids.items():
        label = f'["{_escaped(name)}"]'
        rounded = name == workflow.entry or name in workflow.finish
        lines.append(f"{id_}({label})" if rounded else f"{id_}{label}")
    lines += [f"{ids[source]} {arrow} {ids[target]}" for source, arrow, target in links]
    if state and state.current in ids:
        lines.append(f"style {ids[state.current]} stroke-width:4px")
    return "\n    ".join(["flowchart TD", *lines])


def _escaped(label: str) -> str:
    return "".join(c if c.isalnum() or c in " _-.:/" else f"#{ord(c)};" for c in label) or " "
