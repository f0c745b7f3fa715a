"""Graphs that do nothing but take what they are given."""

import json
from typing import TypedDict

from stepstream import START, Json, StateGraph, to_json


def idle(state, **options):
    return StateGraph(state, **options).add_node("idle", lambda _: None).add_edge(START, "idle")


def holding(hint):
    """A graph whose state has the one field `value`."""
    return idle(TypedDict("State", {"value": hint}))


def written(hint, value):
    return holding(hint).compile().sync.invoke({"value": value}).state["value"]


def converted(hint, data):
    return holding(hint).compile().sync.invoke(Json({"value": data})).state["value"]


def shown(value):
    return json.loads(to_json(value))
