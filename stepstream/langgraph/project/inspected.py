"""Puts LangGraph's drawings, schemas, states and events into the inspector's shapes."""

from datetime import datetime
from typing import Any

from msgspec import Raw, json

from stepstream import END, START
from stepstream.langgraph.hosted import stream_event
from stepstream.langgraph.protocol.shapes import State
from stepstream.langgraph.to_json import as_json
from stepstream.runs import Event

Json = dict[str, Any]

_CONVERSATION = {
    "type": "array",
    "items": {"properties": {"role": {"enum": ["user"]}, "content": {}}},
}
"""The page offers a box for a user's message where a field's schema is like this."""


def outline_of(drawing: Json) -> Json:
    """A drawing names the nodes of a subgraph `outer:inner`. An outline nests them."""
    root: Json = {"nodes": [], "edges": []}
    outlines: dict[tuple[str, ...], Json] = {(): root}

    def outline_at(path: tuple[str, ...]) -> Json:
        if path not in outlines:
            outlines[path] = {"nodes": [], "edges": []}
            outline_at(path[:-1])["nodes"].append({"name": path[-1], "subgraph": outlines[path]})
        return outlines[path]

    def link(path: tuple[str, ...], source: str, target: str, drawn: Json) -> None:
        kind = "choice" if drawn.get("conditional") else "edge"
        edge = {"source": source, "target": target, "kind": kind, "label": drawn.get("data")}
        edges = outline_at(path)["edges"]
        if edge not in edges and (source != target or source not in (START, END)):
            edges.append(edge)

    for node in drawing["nodes"]:
        *above, name = str(node["id"]).split(":")
        if name not in (START, END):
            outline_at(tuple(above))["nodes"].append({"name": name, "subgraph": None})
    for edge in drawing["edges"]:
        source, target = (tuple(str(edge[end]).split(":")) for end in ("source", "target"))
        shared = 0
        while shared < min(len(source), len(target)) - 1 and source[shared] == target[shared]:
            shared += 1
        link(source[:shared], source[shared], target[shared], edge)
        # An edge that leaves or enters a subgraph does so by that subgraph's end or start.
        for depth in range(shared + 1, len(source)):
            link(source[:depth], source[depth], END, {})
        for depth in range(shared + 1, len(target)):
            link(target[:depth], START, target[depth], {})
    return root


def form_of(schema: Json | None) -> Json:
    """The input's schema, in which no field is required, since LangGraph requires none."""
    fields = dict((schema or {}).get("properties", {}))
    if "messages" in fields:
        fields["messages"] = _CONVERSATION
    return {**(schema or {}), "properties": fields, "required": []}


def checkpoint_of(state: State) -> Json:
    """A state as an item of a thread's history."""
    interrupts = [
        {
            "id": each["id"],
            "key": "answer",
            "value": each["value"],
            "node": task.name,
            "namespace": [],
        }
        for task in state.tasks
        for each in as_json(task.interrupts)
    ]
    return {
        "checkpoint_id": state.checkpoint.checkpoint_id,
        "step": max(state.metadata.get("step", 0), 0),
        "status": "waiting" if interrupts else "paused" if state.next else "completed",
        "next": state.next,
        "interrupts": interrupts,
        "state": state.values,
    }


def part_of(event: Event) -> Json | None:
    """A part of a hosted app's run, as if its nodes were the graph's own. None if it is not shown.

    In the journal they are inside the one node that runs the app, and are named `node:id`.
    """
    part: Json = json.decode(event.json)
    theirs = stream_event(event) if event.type == "custom" else None
    if theirs is None:
        if not part["namespace"]:
            return None
        return part | _sender(part["namespace"][1:], part["step"], part["node"], part["task"])
    mode, *path = theirs.name.split("|")
    if mode == "custom":
        return part | _sender(path, 0, "custom", "") | {"data": Raw(theirs.data)}
    told = json.decode(theirs.data) if mode == "debug" else {}
    if told.get("type") not in ("task", "task_result"):
        return None
    task = told["payload"]
    ending = "fail" if task.get("error") else "interrupt" if task.get("interrupts") else "finish"
    time = datetime.fromisoformat(told["timestamp"]).timestamp()
    data = {"event": "start" if told["type"] == "task" else ending, "time": time}
    sender = _sender(path, told["step"], task["name"], task["id"])
    return part | sender | {"type": "tasks", "data": data}


def _sender(path: list[str], step: int, node: str, task: str) -> Json:
    """The page labels a task by what follows its step, which leaves out LangGraph's long ids."""
    namespace = [label.partition(":")[0] for label in path]
    id = f"{task.rpartition(':')[2]}/{step}:{node}"
    return {"namespace": namespace, "step": step, "node": node, "task": id}
