"""A third party's plugin decides how its classes are checked, stored, copied and shown."""

import subprocess
import sys
from typing import Annotated, Any, TypedDict

import pytest

from stepstream import START, Codec, GraphError, Json, StateGraph, UpdateError, open_store, to_json
from stepstream.extend import (
    Annotation,
    ListReducer,
    RefusedWrite,
    Shape,
    TypePlugin,
    plugin_of,
    register_plugin,
)

# Plugins last as long as the process, so those here own only the classes of this file.


class Grid:
    """A mutable object that is none of the kinds that stepstream knows."""

    cells: list[int]

    def __init__(self, cells):
        self.cells = cells


class Sku:
    def __init__(self, code):
        self.code = code


class Obsolete:
    pass


class GridShape(Shape):
    mutable = True

    def fields(self):
        return {"cells": None}

    def open(self, value):
        return {"cells": value.cells}

    def build(self, contents):
        return Grid(contents["cells"])


class GridPlugin(TypePlugin):
    def owns(self, cls):
        return cls is Grid

    def shape(self, cls):
        return GridShape(cls)

    def accepts_field(self, model, name, value):
        return value == "blank"

    def to_json(self, value):
        return value.cells

    def from_json(self, cls, data):
        if isinstance(data, dict):
            return NotImplemented
        if not isinstance(data, list):
            raise ValueError("a grid is a list")
        return Grid(data)

    def json_schema(self, cls):
        return {"type": "array"}

    def codecs(self):
        return [Codec(Sku, lambda sku: sku.code, Sku)]

    def stored_classes(self):
        return [Grid]

    def advice(self, cls):
        return "use Grid" if cls is Obsolete else None


register_plugin(GridPlugin())


class State(TypedDict):
    grids: list[Grid]


class Untyped(TypedDict):
    value: Any


def app_of(state, node=lambda state: None, **options):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile(**options)


@pytest.mark.parametrize("count", [1, 30])
async def test_a_change_reaches_the_state_only_if_it_is_returned(count):
    def returns(state):
        state["grids"][-1].cells.append(2)
        return {"grids": state["grids"]}

    given = [Grid([1]) for _ in range(count)]
    result = await app_of(State, returns).invoke({"grids": given})
    assert [grid.cells for grid in result.state["grids"]] == [[1]] * (count - 1) + [[1, 2]]
    assert given[-1].cells == [1]
    with pytest.raises(UpdateError, match="changed a Grid in 'grids' in place"):
        await app_of(State, lambda s: s["grids"][-1].cells.append(2)).invoke({"grids": given})


async def test_fields_are_checked_and_the_plugin_has_the_last_word():
    with pytest.raises(UpdateError, match=r"grids\[0\].cells\[0\] must be int"):
        await app_of(State).invoke({"grids": [Grid(["x"])]})
    result = await app_of(State).invoke({"grids": [Grid("blank")]})
    assert result.state["grids"][0].cells == "blank"


async def test_values_that_no_annotation_names_are_stored(tmp_path):
    async with open_store(tmp_path / "s.db") as store:
        await app_of(Untyped, store=store).invoke({"value": [Grid([1]), Sku("a")]}, thread="t")
    async with open_store(tmp_path / "s.db") as store:
        grid, sku = (await app_of(Untyped, store=store).get_state("t")).state["value"]
    assert (type(grid), grid.cells, type(sku), sku.code) == (Grid, [1], Sku, "a")


async def test_a_graphs_own_codec_comes_before_a_plugins():
    types = [Codec(Sku, lambda sku: sku.code.upper(), Sku)]
    async with open_store(":memory:") as store:
        await app_of(Untyped, store=store, types=types).invoke({"value": Sku("a")}, thread="t")
        assert (await app_of(Untyped, store=store).get_state("t")).state["value"].code == "A"


async def test_json_goes_in_and_out():
    result = await app_of(State).invoke(Json({"grids": [[1], {"cells": [2]}]}))
    assert to_json(result.state) == b'{"grids":[[1],[2]]}'
    assert to_json(Grid(["\ud800"])) == rb'["\\ud800"]'
    with pytest.raises(UpdateError, match=r"grids\[1\]: a grid is a list"):
        await app_of(State).invoke(Json({"grids": [[1], 2]}))


def test_an_annotation_follows_the_plugin_at_any_depth():
    declared = Annotation(dict[str, Grid | int])
    assert str(declared) == "dict[str, Grid | int]"
    values = declared.from_json({"a": 1, "b": [2]}, "x")
    assert (values["a"], values["b"].cells) == (1, [2])
    assert Annotation(list[Grid]).json_schema() == {"type": "array", "items": {"type": "array"}}
    assert Annotation(list[Sku]).json_schema() is None


async def test_errors_give_a_plugins_advice():
    with pytest.raises(UpdateError, match=r"not Obsolete \(use Grid\)"):
        await app_of(State).invoke({"grids": Obsolete()})
    with pytest.raises(GraphError, match=r"marked with Obsolete \(use Grid\)"):
        app_of(TypedDict("Marked", {"n": Annotated[int, Obsolete]}))


def test_the_last_plugin_registered_owns_a_class_that_was_met_before():
    class Late:
        pass

    class Named(TypePlugin):
        def __init__(self, name):
            self.name = name

        def owns(self, cls):
            return cls is Late

        def to_json(self, value):
            return self.name

    assert to_json(Late()) == b'"Late"'
    for plugin in Named("first"), Named("second"):
        register_plugin(plugin)
        assert plugin_of(Late) is plugin
        assert to_json(Late()) == f'"{plugin.name}"'.encode()


@pytest.mark.parametrize(
    ("plugin", "library"), [(GridPlugin, None), ("a:B", None), ("a.B", "a"), (GridPlugin(), "a")]
)
def test_a_wrong_registration_is_refused(plugin, library):
    with pytest.raises(TypeError, match="register_plugin takes"):
        register_plugin(plugin, library=library)


LAZY_PLUGIN = """
from stepstream.extend import TypePlugin
from coins import Coin

class CoinPlugin(TypePlugin):
    def owns(self, cls):
        return cls is Coin

    def to_json(self, value):
        return 5
"""
LAZY_PROGRAM = """
import sys
from typing import TypedDict
from stepstream import START, StateGraph, to_json
from stepstream.extend import register_plugin

register_plugin("coin_plugin:CoinPlugin", library="coins")
graph = StateGraph(TypedDict("State", {"n": int})).add_node("a", lambda state: None)
graph.add_edge(START, "a").compile().sync.invoke({})
assert not {"coins", "coin_plugin", "pydantic", "stepstream.plugins"} & sys.modules.keys()

from coins import Coin
assert to_json(Coin()) == b"5"
"""


def test_a_plugin_is_imported_only_after_its_library(tmp_path):
    (tmp_path / "coins.py").write_text("class Coin: pass")
    (tmp_path / "coin_plugin.py").write_text(LAZY_PLUGIN)
    subprocess.run([sys.executable, "-c", LAZY_PROGRAM], cwd=tmp_path, check=True)


class Unique(ListReducer):
    def __init__(self):
        self.indexed = 0

    def memo_for(self, old, memo):
        self.indexed += memo is None
        return set(old) if memo is None else memo

    def arrange(self, old, writes, appended, memo):
        for index, write in enumerate(writes):
            if "" in write:
                raise RefusedWrite(index, "a tag cannot be empty")
        added = appended[len(old) :]
        are_new = memo.isdisjoint(added) and len(set(added)) == len(added)
        memo.update(added)
        return appended if are_new else list(dict.fromkeys(appended))


async def test_a_list_reducer_keeps_its_memo_and_gives_a_frozen_list():
    reducer = Unique()

    class Tagged(TypedDict):
        tags: Annotated[list[str], reducer]

    result = await app_of(Tagged, lambda state: {"tags": ["b", "c"]}).invoke({"tags": ["a", "b"]})
    assert (result.state["tags"], reducer.indexed) == (["a", "b", "c"], 1)
    with pytest.raises(UpdateError, match="in place"):
        await app_of(Tagged, lambda state: state["tags"].append("x")).invoke({"tags": ["a", "a"]})
    with pytest.raises(UpdateError, match=r"node 'node'.*a tag cannot be empty"):
        await app_of(Tagged, lambda state: {"tags": [""]}).invoke({})
    with pytest.raises(UpdateError, match="takes a list of new items"):
        await app_of(Tagged, lambda state: {"tags": "ab"}).invoke({})
