"""The headline rows as an SVG: a panel for each, with a bar for each library."""

import json
from html import escape

from benchmarks.suites import HEADLINE, every_workload

LIBRARIES = {
    "stepstream": "stepstream",
    "langgraph": "LangGraph",
    "burr": "Burr",
    "pydantic-graph": "pydantic-graph",
    "agent-framework": "Agent Framework",
}

COLUMNS = 3
MARGIN = 20
PANEL_WIDTH, NAME_WIDTH, LONGEST_BAR = 290, 112, 104
LINE = 19

# The chart has its own ground, since an image cannot tell the colour of the page around it.
STYLE = """
svg { font: 12px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif }
.ground { fill: #ffffff; stroke: #d1d9e0 } .peer { fill: #59636e } rect.peer { fill: #afb8c1 }
.title { fill: #1f2328; font-size: 13px; font-weight: 600 }
.ours { fill: #0969da; font-weight: 600 }
@media (prefers-color-scheme: dark) {
  .ground { fill: #0d1117; stroke: #3d444d } .peer { fill: #9198a1 } rect.peer { fill: #59636e }
  .title { fill: #f0f6fc } .ours { fill: #58a6ff }
}
"""

Costs = dict[str, float]  # by contender


def draw(saved: str) -> str:
    """Draw the JSON of a report. Raises `ValueError` if that has no headline row."""
    panels = list(_headline(saved).items())
    if not panels:
        raise ValueError(f"it has no figure for any of {', '.join(HEADLINE)}")
    shapes, top = [], MARGIN + LINE // 2
    for first in range(0, len(panels), COLUMNS):
        row = panels[first : first + COLUMNS]
        for column, (name, costs) in enumerate(row):
            shapes += _panel(name, costs, MARGIN + column * PANEL_WIDTH, top)
        top += LINE * (2 + max(len(costs) for _, costs in row))
    note = "Shorter is better. Each panel has its own linear scale. All run under asyncio."
    width, height = 2 * MARGIN + COLUMNS * PANEL_WIDTH, top + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        f'width="{width}" height="{height}" role="img">',
        "<title>Time and memory of stepstream beside its peers</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="ground" x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8"/>',
        *shapes,
        _text("peer", MARGIN, top, note),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _headline(saved: str) -> dict[str, Costs]:
    best = {(m["workload"], m["contender"]): m["best"] for m in json.loads(saved)["measurements"]}
    panels = {
        name: {library: cost for library in LIBRARIES if (cost := best.get((name, library)))}
        for name in HEADLINE
    }
    return {name: costs for name, costs in panels.items() if costs}


def _panel(name: str, costs: Costs, left: int, top: int) -> list[str]:
    show, start = every_workload()[name].show, left + NAME_WIDTH
    shapes = [_text("title", left, top, HEADLINE[name])]
    for place, library in enumerate(sorted(costs, key=costs.__getitem__), 1):
        style = "ours" if library == "stepstream" else "peer"
        length = max(1, round(LONGEST_BAR * costs[library] / max(costs.values())))
        y = top + place * LINE
        shapes += [
            _text(style, left, y, LIBRARIES[library]),
            f'<rect class="{style}" x="{start}" y="{y - 10}" width="{length}" height="12"/>',
            _text(style, start + length + 5, y, show(costs[library])),
        ]
    return shapes


def _text(style: str, x: int, y: int, text: str) -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(text)}</text>'
