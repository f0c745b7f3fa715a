"""Draws a plan as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from stepstream.control import END, START
from stepstream.engine.graph.plan import Node, Plan

_KEYWORDS = {
    "call", "class", "classdef", "click", "default", "direction", "end", "flowchart", "graph",
    "href", "interpolate", "linkstyle", "style", "subgraph",
}  # fmt: skip
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")
# A label is read as Markdown, and the word "direction" starts a statement even inside one.
_MARKUP = re.compile(r"[^\w ]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ")


def draw(plan: Plan) -> str:
    """The flowchart's text. Solid arrows are edges, dotted ones choices, and thick ones joins."""
    return "\n".join(["flowchart TD", *_indented(_lines(plan, ""))]) + "\n"


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def _text(name: object, note: str = "") -> str:
    """`name` as a label that Mermaid shows as it is, followed by a `note` of ours."""
    return '"' + _MARKUP.sub(lambda found: f"#{ord(found[0])};", str(name)) + note + '"'


def _lines(plan: Plan, prefix: str) -> Iterator[str]:
    """The statements that draw one graph. `prefix` keeps its ids apart from other subgraphs'."""
    ids = {START: f"{prefix}{START}", END: f"{prefix}{END}"}
    yield f'{ids[START]}(["start"])'
    for number, (name, node) in enumerate(plan.nodes.items()):
        is_plain = _PLAIN_NAME.fullmatch(name) and name.lower() not in _KEYWORDS
        ids[name] = prefix + (name if is_plain else f"_{number}")
        label = _text(name, " (deferred)" if node.defer else "")
        if node.subgraph is None:
            yield f"{ids[name]}[{label}]"
        else:
            yield f"subgraph {ids[name]} [{label}]"
            yield from _indented(_lines(node.subgraph, f"{ids[name]}__"))
            yield "end"
    yield f'{ids[END]}(["end"])'
    for node in (plan.entry, *plan.nodes.values()):
        for arrow, target in dict.fromkeys(_arrows(node)):
            yield f"{ids[node.name]} {arrow} {ids[target]}"


def _arrows(node: Node) -> Iterator[tuple[str, str]]:
    """Each way out of `node`, as an arrow in Mermaid's syntax and the name that it points to."""
    yield from (("-->", task.node.name) for task in node.edges)
    yield from ((f"==>|{join.wait}|", join.target) for join in node.joins)
    yield from (("-.->", name) for name in sorted(node.goes_to or ()))
    for router in node.routers:
        for value, tasks in router.choices.items():
            target = tasks[0].node.name if tasks else END
            yield "-.->" if value == target else f"-.->|{_text(value)}|", target
    if node.ends or not (node.edges or node.joins or node.goes_to or node.routers):
        yield "-->", END
