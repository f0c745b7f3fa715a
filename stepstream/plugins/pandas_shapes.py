"""The shapes of pandas' frames, series and indexes.

Each is opened into numpy arrays and plain values, so storing one needs neither pickle nor Arrow.
pandas itself copies and compares them, which is far quicker than opening them.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from stepstream.channels.types.shape import Contents, Shape
from stepstream.channels.values.frozen import all_atoms


def _is_object(dtype: Any) -> bool:
    return type(dtype) is np.dtypes.ObjectDType


def _open_column(column: Any) -> Any:
    """The values of a series or an index: a numpy array, or a dict with the name of their dtype."""
    dtype, array = column.dtype, column.array
    if isinstance(dtype, np.dtype):
        return np.asarray(array)
    if isinstance(dtype, pd.CategoricalDtype):
        return {"codes": array.codes, "categories": dtype.categories, "ordered": dtype.ordered}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"utc": np.asarray(array.tz_convert(None)), "zone": dtype.tz}
    name = f"string[{dtype.storage}]" if dtype.name == "string" else dtype.name
    if pd.api.types.pandas_dtype(name).name != dtype.name:
        raise ValueError(f"pandas does not know the dtype {dtype} by its name")
    return {"dtype": name, "items": array.to_numpy(object, na_value=None).tolist()}


def _build_column(opened: Any) -> Any:
    if isinstance(opened, np.ndarray):
        return opened
    if "codes" in opened:
        return pd.Categorical.from_codes(opened["codes"], opened["categories"], opened["ordered"])
    if "utc" in opened:
        return pd.DatetimeIndex(opened["utc"]).tz_localize("UTC").tz_convert(opened["zone"]).array
    return pd.array(list(opened["items"]), dtype=opened["dtype"])


def _series(opened: Any) -> Any:
    """The dtype is given, or pandas would take an array of objects for text or dates."""
    values = _build_column(opened)
    return pd.Series(values, dtype=values.dtype, copy=True)


class IndexShape(Shape):
    """An index's labels cannot be changed, but its names can."""

    mutable = True

    def open(self, value: Any) -> Contents:
        contents: Contents = {"names": list(value.names)}
        if isinstance(value, pd.RangeIndex):
            return contents | {"range": range(value.start, value.stop, value.step)}
        if isinstance(value, pd.MultiIndex):
            codes = [np.asarray(each) for each in value.codes]
            return contents | {"levels": list(value.levels), "codes": codes}
        has_freq = isinstance(value, pd.DatetimeIndex | pd.TimedeltaIndex)
        return contents | {"values": _open_column(value), "freq": has_freq and value.freqstr}

    def build(self, contents: Contents) -> Any:
        if "range" in contents:
            index = pd.RangeIndex.from_range(contents["range"])
        elif "levels" in contents:
            index = pd.MultiIndex(list(contents["levels"]), list(contents["codes"]))
        else:
            values = _build_column(contents["values"])
            index = pd.Index(values, dtype=values.dtype, tupleize_cols=False)
            if contents["freq"]:
                index = _with_frequency(index, contents["freq"])
        return index.set_names(list(contents["names"]))

    def parts(self, value: Any) -> Collection[Any]:
        return ()

    def map(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        return value.copy(deep=True)

    def comparable(self, a: Any, b: Any) -> tuple[Contents, Contents]:
        return {"is_same": a.identical(b)}, {"is_same": True}


def _with_frequency(index: Any, frequency: str) -> Any:
    try:
        return type(index)(index, freq=frequency)
    except ValueError:  # the name of a business calendar leaves out its holidays
        return index


class _TableShape(Shape):
    """What frames and series have in common. Only a cell of dtype `object` can hold a list."""

    mutable = True

    def _attributes(self, value: Any) -> Contents:
        """`attrs`, and whatever a subclass has declared that it keeps."""
        declared = (name for name in value._metadata if name != "_name" and hasattr(value, name))
        return {name: getattr(value, name) for name in ("attrs", *declared)}

    def _with_attributes(self, table: Any, attributes: Contents) -> Any:
        value = table if type(table) is self.cls else self.cls(table)
        for name, attribute in attributes.items():
            object.__setattr__(value, name, attribute)
        return value

    def _object_cells(self, value: Any) -> dict[int, list[Any]]:
        """The cells of each column of dtype `object`, by its position."""
        raise NotImplementedError

    def _replace_cells(self, value: Any, position: int, cells: Any) -> None:
        raise NotImplementedError

    def _have_same_labels(self, a: Any, b: Any) -> bool:
        return all(ours.identical(theirs) for ours, theirs in zip(a.axes, b.axes, strict=True))

    def parts(self, value: Any) -> Collection[Any]:
        return ()  # whatever its cells hold is copied with it

    def map(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        copy = value.copy(deep=True)
        for position, cells in self._object_cells(value).items():
            if not all_atoms(map(type, cells)):
                self._replace_cells(copy, position, np.fromiter(convert(cells), object, len(cells)))
        return copy

    def comparable(self, a: Any, b: Any) -> tuple[Contents, Contents]:
        theirs = self._object_cells(b)
        ours = self._object_cells(a) if theirs else {}
        is_same = self._have_same_labels(a, b) and self._have_equal_values(a, b, ours)
        return (
            {"is_same": is_same, "cells": ours, **self._attributes(a)},
            {"is_same": True, "cells": theirs, **self._attributes(b)},
        )

    def _have_equal_values(self, a: Any, b: Any, but: Collection[int]) -> bool:
        """Compares the columns but for those at some positions, whose cells `==` may not suit."""
        raise NotImplementedError


class SeriesShape(_TableShape):
    def open(self, value: Any) -> Contents:
        contents = {"name": value.name, "index": value.index, "values": _open_column(value)}
        return contents | {"attributes": self._attributes(value)}

    def build(self, contents: Contents) -> Any:
        series = _series(contents["values"])
        series.index, series.name = contents["index"], contents["name"]
        return self._with_attributes(series, contents["attributes"])

    def _object_cells(self, value: Any) -> dict[int, list[Any]]:
        return {0: value.tolist()} if _is_object(value.dtype) else {}

    def _replace_cells(self, value: Any, position: int, cells: Any) -> None:
        value.array[:] = pd.arrays.NumpyExtensionArray(cells)

    def _have_same_labels(self, a: Any, b: Any) -> bool:
        return super()._have_same_labels(a, b) and repr(a.name) == repr(b.name)

    def _have_equal_values(self, a: Any, b: Any, but: Collection[int]) -> bool:
        return bool(but) or bool(a.equals(b))


class FrameShape(_TableShape):
    def open(self, value: Any) -> Contents:
        return {
            "columns": value.columns,
            "index": value.index,
            "values": [_open_column(column) for _, column in value.items()],
            "attributes": self._attributes(value),
        }

    def build(self, contents: Contents) -> Any:
        columns = dict(enumerate(map(_series, contents["values"])))
        frame = pd.DataFrame(columns, index=range(len(contents["index"])))
        frame.index, frame.columns = contents["index"], contents["columns"]
        return self._with_attributes(frame, contents["attributes"])

    def _object_cells(self, value: Any) -> dict[int, list[Any]]:
        positions = (i for i, dtype in enumerate(value.dtypes.tolist()) if _is_object(dtype))
        return {position: value.iloc[:, position].tolist() for position in positions}

    def _replace_cells(self, value: Any, position: int, cells: Any) -> None:
        value.isetitem(position, pd.Series(cells, index=value.index, dtype=object))

    def _have_equal_values(self, a: Any, b: Any, but: Collection[int]) -> bool:
        others = [position for position in range(a.shape[1]) if position not in but]
        return bool(a.iloc[:, others].equals(b.iloc[:, others]) if but else a.equals(b))
