"""The command line converts its JSON as every other interface does."""

import json

GRAPH = """
from decimal import Decimal
from pydantic import BaseModel, Field, SecretStr
from stepstream import START, StateGraph

class State(BaseModel):
    price: Decimal = Decimal(0)
    count: int = Field(0, alias="howMany")
    key: SecretStr = SecretStr("")
    length: int = 0

graph = StateGraph(State).add_node("a", lambda s: {"length": len(s.key.get_secret_value())})
graph.add_edge(START, "a")
"""


def test_a_printed_state_can_be_the_next_input(cli, folder):
    (folder / "shop.py").write_text(GRAPH)
    run = ("run", "shop.py:graph", "--store", "runs.db", "--thread", "t", "--input")
    state = cli(*run, '{"price": 12345678901234567.890, "howMany": 1200.0, "key": "abc"}').state
    assert state == {
        "price": "12345678901234567.890",
        "howMany": 1200,
        "key": "*" * 10,
        "length": 3,
    }
    assert cli(*run, json.dumps(state)).state == state
