"""Other libraries' everyday values are stored with no Codec, and kept from other tasks."""

import datetime as dt
import ipaddress
import json
import os
import re
import subprocess
import sys
import threading
from decimal import Decimal
from typing import Any, TypedDict

import numpy as np
import pydantic
import pytest

from stepstream import START, Command, Json, Send, StateGraph, UpdateError, open_store, to_json
from tests.engine.steps.kit import chain, final, returns, side_by_side

pd, pytz, tz = map(pytest.importorskip, ["pandas", "pytz", "dateutil.tz"])
NOON = dt.datetime(2026, 7, 1, 12)


class Box(TypedDict, total=False):
    value: Any
    seen: Any


class Shout(str):
    def __new__(cls, text):
        return super().__new__(cls, text + "!")


def noted(text):
    shout = Shout(text)
    shout.note = [1]
    return shout


def a_table():
    table = pd.DataFrame(
        {
            "int": np.array([1, 2], "int8"),
            "float": [0.5, np.nan],
            "text": ["a", None],
            "string": pd.array(["a", None], "string[python]"),
            "object": pd.Series(["a", "b"], dtype=object),
            "cells": [[1], {"k": Decimal(1)}],
            "nullable": pd.array([2**62 + 1, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
            "kind": pd.Categorical(["b", None], ["b", "a"], ordered=True),
            "when": pd.to_datetime(["2026-01-01 00:00:00.000000001", None]),
            "zoned": pd.date_range("2026-01-01", periods=2, tz="Europe/Paris"),
            "span": pd.to_timedelta([1, None], unit="D"),
            "month": pd.period_range("2026-01", periods=2, freq="M"),
            "bin": pd.interval_range(0, 2),
            "sparse": pd.arrays.SparseArray([0.0, np.nan]),
        }
    )
    table.attrs["source"] = ["a"]
    return table


ARRAYS = [
    np.arange(6, dtype=">i2").reshape(2, 3).T,
    np.array([np.nan, -0.0], "float32"),
    np.array(1 + 2j),
    np.zeros((0, 3)),
    np.array(["ab", "é"]),
    np.array(["ab", "c"], "T"),
    np.array([[1], [2, 3], None], object),
    np.array(["2026-01-01", "NaT"], "M8[D]"),
    np.array([(1, [0.5, 2])], [("n", "i4"), ("xy", "f4", (2,))]),
    np.rec.array([(1, "a")], [("n", "i4"), ("o", "O")]),
    np.ma.array([1, 2], mask=[False, True], fill_value=7),
]
TABLES = [
    a_table(),
    a_table().set_index(["int", "text"]),
    a_table().set_index("kind").iloc[:0],
    a_table().groupby("int").agg({"float": ["min", "max"]}),
    pd.DataFrame(),
    pd.DataFrame([[1, 2.0]], columns=["a", "a"], index=["x"]),
    pd.Series([1, 2], pd.date_range("2026-01-01", periods=2, freq="W", name="day"), name=("a", 1)),
    pd.Series([np.arange(2), np.arange(3)]),
    *(a_table()[name] for name in ["cells", "zoned"]),
]
VALUES = [
    *(cls(1) for cls in (np.bool_, np.int8, np.uint64, np.float16, np.float64, np.complex64)),
    *(np.float32(0.1), np.longdouble(1) / 3, np.str_("a"), np.bytes_(b"a")),
    *(np.datetime64("2026-01-01T10", "h"), np.timedelta64(5, "ns")),
    *(pd.NA, pd.NaT, pd.Timestamp("2026-10-25 00:30:00.000000001Z").tz_convert("Europe/Paris")),
    *(pd.Timestamp(NOON), pd.Timedelta(1), pd.Period("2026Q1"), pd.Interval(0, 1.5, "both")),
    pd.Index([(1, 2), "a"], name="mixed"),
    pydantic.HttpUrl("https://example.invalid/a?b"),
    pydantic.PostgresDsn("postgresql://me:pw@a.invalid,b.invalid/db"),
    *(pydantic.SecretStr("k"), pydantic.SecretBytes(b"k"), pydantic.ByteSize(1024)),
    pydantic.NameEmail("Ann", "ann@example.invalid"),
    *map(ipaddress.ip_address, ["192.0.2.1", "fe80::1%eth0"]),
    *(ipaddress.ip_network("192.0.2.0/24"), ipaddress.ip_interface("2001:db8::1/64")),
    *(re.compile("a+", re.IGNORECASE), re.compile(b"a")),
    *(zone.localize(NOON) for zone in (pytz.utc, pytz.timezone("Europe/Paris"))),
    *(NOON.replace(tzinfo=zone) for zone in (pytz.FixedOffset(90), pytz.timezone("Etc/GMT+3"))),
    *(NOON.replace(tzinfo=zone) for zone in (tz.UTC, tz.tzlocal(), tz.tzoffset("X", 60))),
    *(NOON.replace(tzinfo=tz.gettz(name)) for name in ("Europe/Paris", "UTC+3")),
    NOON.replace(tzinfo=tz.tzstr("UTC+3", posix_offset=True)),
    *(Shout("a"), noted("a")),
]


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, pd.DataFrame | pd.Series):
        is_frame = isinstance(ours, pd.DataFrame)
        compare = pd.testing.assert_frame_equal if is_frame else pd.testing.assert_series_equal
        compare(ours, theirs, check_exact=True, check_index_type=True)
        assert ours.attrs == theirs.attrs
    elif isinstance(ours, np.ndarray):
        assert (ours.dtype, ours.shape, ours.flags.writeable) == (theirs.dtype, theirs.shape, True)
    elif not isinstance(ours, pd.Index) and ours is not theirs:
        assert ours == theirs
    assert repr(ours) == repr(theirs)
    if isinstance(ours, Shout):
        assert vars(ours) == vars(theirs)


@pytest.mark.parametrize("value", [*ARRAYS, *TABLES, *VALUES], ids=lambda v: type(v).__name__)
async def test_it_comes_back_exactly(value):
    async with open_store(":memory:") as store:
        graph = chain(Box, write=returns({"value": [value]}), leave=returns(None))
        app = graph.compile(store=store, types=[Shout])
        for result in await app.invoke({}, thread="t"), await app.get_state("t"):
            assert_alike(result.state["value"][0], value)


def in_another_process(path, code, zone):
    start = (
        "import typing, stepstream as s\n"
        "graph = s.StateGraph(typing.TypedDict('Box', {'value': typing.Any}))\n"
        "graph.add_node('n', lambda _: {'value': make()}).add_edge(s.START, 'n')\n"
        f"app = graph.compile(store=s.open_store({str(path)!r}))\n"
    )
    command, environment = [sys.executable, "-c", start + code], os.environ | {"TZ": zone}
    return subprocess.check_output(command, text=True, env=environment).strip()


def test_it_opens_in_another_zone_and_with_its_library_not_yet_imported(tmp_path):
    write = (
        "def make():\n"
        "    import datetime, dateutil.tz, numpy, pydantic\n"
        "    noon = datetime.datetime(2026, 7, 1, 12, tzinfo=dateutil.tz.tzlocal())\n"
        "    return [noon, numpy.float32(0.5), pydantic.SecretStr('k')]\n"
        "app.sync.invoke({}, thread='t')"
    )
    in_another_process(tmp_path / "runs.db", write, "Europe/Paris")
    read = "print(*app.sync.get_state('t').state['value'])"
    shown = in_another_process(tmp_path / "runs.db", read, "Asia/Tokyo")
    assert shown == "2026-07-01 12:00:00+02:00 0.5 **********"


def fill(array):
    array.fill(9)


CHANGES = {
    "an item": (lambda: np.zeros(3), fill),
    "the sign of zero": (lambda: np.zeros(3), lambda a: np.negative(a, out=a)),
    "a list in an array": (lambda: np.array([[1], []], object), lambda a: a[0].append(2)),
    "a mask": (lambda: np.ma.array([1], mask=[False]), lambda a: a.__setitem__(0, np.ma.masked)),
    "a column": (a_table, lambda table: table.insert(0, "new", 1)),
    "a cell": (a_table, lambda table: table.iat.__setitem__((0, 0), 9)),
    "a list in a cell": (a_table, lambda table: table.at[0, "cells"].append(2)),
    "an index's name": (a_table, lambda table: setattr(table.index, "name", "row")),
    "attrs": (a_table, lambda table: table.attrs["source"].append("b")),
    "a series' array": (lambda: pd.Series([1, 2]), lambda s: s.array.__setitem__(0, 9)),
    "a series' list": (lambda: pd.Series([[1]]), lambda s: s[0].append(2)),
}


@pytest.mark.parametrize(("make", "change"), CHANGES.values(), ids=CHANGES)
async def test_a_change_is_stored_or_refused_and_reaches_nobody_else(make, change):
    async def edit(state):
        change(state["value"])
        return state

    async def forget(state):
        change(state["value"])

    async def look(state):
        assert_alike(state["value"], make())

    given, changed = make(), make()
    change(changed)
    async with open_store(":memory:") as store:
        app = side_by_side(Box, edit=edit, look=look).compile(store=store)
        for result in await app.invoke({"value": given}, thread="t"), await app.get_state("t"):
            assert_alike(result.state["value"], changed)
    with pytest.raises(UpdateError, match="in 'value' in place and did not return it"):
        await chain(Box, forget=forget).compile().invoke({"value": given})
    assert_alike(given, make())


@pytest.mark.parametrize(
    "value",
    [
        np.array([[1, 2], [3, 4]]),
        np.array([0.1, np.nan]),
        np.array(["a", "bc"]),
        *(np.float32(0.1), np.int16(3), np.bool_(True), pd.Timestamp(NOON), pd.Timedelta(1)),
        pd.DataFrame(dict(a_table()[["int", "float", "text", "nullable", "flag", "when"]])),
        pd.Series([1, 2], ["a", "b"], "int8", "n"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_survives_json(value):
    graph = chain(TypedDict("State", {"value": type(value)}), a=returns(None))
    assert_alike(final(graph, Json(json.loads(to_json({"value": value}))))["value"], value)


@pytest.mark.parametrize(
    ("cls", "data", "why"),
    [
        (np.ndarray, [[1], [2, 3]], "one length"),
        (np.ndarray, ["a" * 10**4] + [""] * 10**4, "64 MB"),
        (np.int8, 300, "out of bounds"),
        (np.int8, 1.5, "whole number"),
        (pd.DataFrame, [{str(n): 1} for n in range(5000)], "cells"),
        (pd.DataFrame, {"columns": ["a"], "data": [[1, 2]]}, "a value for each column"),
        (pd.Series, {"data": ["a"], "dtype": "U9999999"}, "dtype"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_json_that_does_not_fit_is_refused(cls, data, why):
    graph = chain(TypedDict("State", {"value": cls}), a=returns(None))
    with pytest.raises(UpdateError, match=why):
        final(graph, Json({"value": data}))


class Session(pydantic.BaseModel):
    seen: int = 0
    _visits: list[int] = pydantic.PrivateAttr(default_factory=list)
    _lock: Any = pydantic.PrivateAttr(default_factory=threading.Lock)


@pytest.mark.parametrize("result", [lambda s: s, lambda s: None, lambda s: Command(update=s)])
@pytest.mark.parametrize(
    "change", [lambda s: setattr(s, "_visits", [1]), lambda s: s._visits.append(1)]
)
def test_a_change_to_a_private_attribute_of_the_state_is_refused(change, result):
    with pytest.raises(UpdateError, match=r"Node 'a' set '_visits'.*Make it a field"):
        final(chain(Session, a=lambda state: change(state) or result(state)))
    change(given := Session())
    with pytest.raises(UpdateError, match="The input set '_visits'"):
        final(chain(Session, a=result), given)
    assert final(chain(Session, a=result), Session(seen=1)) == {"seen": 1}


async def test_a_refusal_gives_the_place_in_the_value():
    report = {"sections": [{"title": "a"}, (Session(),)]}
    async with open_store(":memory:") as store:
        app = chain(Box, a=returns({"value": report})).compile(store=store, types=[Session])
        with pytest.raises(UpdateError, match=r"at \['sections'\]\[1\]\[0\].*_lock.* a lock"):
            await app.invoke({})
        graph = StateGraph(Box).add_node("a", returns(None))
        graph.add_conditional_edges(START, lambda _: Send("a", {"k": [object()]}))
        with pytest.raises(UpdateError, match=r"at \['k'\]\[0\] it holds a object"):
            await graph.compile(store=store).invoke({})
