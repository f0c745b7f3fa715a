"""A client that edits one cell of a frame or an array changes nothing else in it."""

from decimal import Decimal
from typing import TypedDict

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from stepstream import START, Json, Resume, StateGraph, open_store
from tests.channels.types.kit import holding, shown

INDEXES = [
    pd.RangeIndex(3),
    pd.date_range("2030-01-01", periods=3, tz="Europe/Oslo", name="day"),
    pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["shop", "till"]),
    pd.Index(["a", "a", "b"], name="twice"),
]


def sales(index=INDEXES[1]):
    columns = {
        "n": [1, 2, 3],
        "ratio": [np.inf, np.nan, -np.inf],
        "size": pd.Categorical(["s", None, "l"], categories=["s", "m", "l"], ordered=True),
        "band": pd.cut([1, 2, 9], [0, 5, 10]),
        "price": [Decimal("1.10"), None, Decimal(2)],
    }
    frame = pd.DataFrame(columns, index=index).rename_axis(columns="measure")
    frame.attrs["source"] = "till"
    return frame


def edited(value, edit):
    app = holding(type(value)).compile(store=open_store(":memory:"))
    data = shown(app.sync.invoke({"value": value}, thread="t").state)
    edit(data["value"])
    return app.sync.invoke(Json(data), thread="t").state["value"]


def set_first_cell(data):
    data["data"][0][0] = 9


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: type(index).__name__)
def test_the_other_cells_and_the_labels_stay(index):
    frame = edited(sales(index), set_first_cell)
    assert_frame_equal(frame, sales(index).assign(n=[9, 2, 3]))
    assert frame.attrs == {"source": "till"}


def test_rows_are_known_by_their_labels():
    def reverse_and_drop(data):
        data["index"], data["data"] = data["index"][::-2], data["data"][::-2]

    assert_frame_equal(edited(sales(), reverse_and_drop), sales().take([2, 0]), check_freq=False)


def test_a_new_row_takes_the_types_of_the_others():
    def append(data):
        data["index"].append("2030-01-09T00:00:00+01:00")
        data["data"].append([4, None, "xl", "(5, 10]", "0.30"])

    frame = edited(sales(), append)
    assert (frame.index.dtype, frame.index.name) == (sales().index.dtype, "day")
    assert frame["size"].cat.categories.tolist() == ["s", "m", "l", "xl"]
    assert frame["band"].iloc[3] == pd.Interval(5, 10)
    assert frame["price"].dropna().sum() == Decimal("3.40")
    assert np.isnan(frame["ratio"].iloc[3])


def test_a_series_keeps_the_same():
    series = edited(sales()["ratio"], lambda data: data["data"].__setitem__(1, 0.5))
    assert_series_equal(series, sales()["ratio"].fillna(0.5))


def test_an_answer_keeps_the_same():
    def review(state, rt):
        question = {"prompt": "Right?", "table": sales()}
        return {"table": rt.sync.interrupt("fix", question, answer=pd.DataFrame)}

    graph = StateGraph(TypedDict("State", {"table": pd.DataFrame})).add_node(review)
    app = graph.add_edge(START, "review").compile(store=open_store(":memory:"))
    [question] = app.sync.invoke({}, thread="t").interrupts
    data = shown(question.value)["table"]
    set_first_cell(data)
    state = app.sync.invoke(Resume({question.id: Json(data)}), thread="t").state
    assert_frame_equal(state["table"], sales().assign(n=[9, 2, 3]))


@pytest.mark.parametrize(
    ("held", "first", "expected"),
    [
        (np.array([0.1, np.inf], "f4"), 0.5, np.array([0.5, np.inf], "f4")),
        (np.array([1, 2], "u1"), 3, np.array([3, 2], "u1")),
        (np.array([1, 2], "u1"), 300, np.array([300, 2])),
        (np.array([1, 2]), 0.5, np.array([0.5, 2])),
        (np.array(["2030-01-01"], "M8[D]"), "2030-01-02", np.array(["2030-01-02"], "M8[D]")),
        (np.array(["2030-01-01"], "M8[D]"), "soon", np.array(["soon"])),
    ],
)
def test_an_array_keeps_a_dtype_that_holds_its_items(held, first, expected):
    array = edited(held, lambda data: data.__setitem__(0, first))
    np.testing.assert_array_equal(array, expected, strict=True)
