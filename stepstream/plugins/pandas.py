"""The type plugin for pandas: its frames, series, indexes and scalars, and their JSON."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from stepstream.channels.types.plugin import TypePlugin
from stepstream.channels.types.shape import Shape
from stepstream.control import Codec
from stepstream.plugins.pandas_shapes import FrameShape, IndexShape, SeriesShape

_SHAPES = {pd.DataFrame: FrameShape, pd.Series: SeriesShape, pd.Index: IndexShape}
_INDEXES = (pd.RangeIndex, pd.MultiIndex, pd.CategoricalIndex, pd.IntervalIndex)
_TIME_INDEXES = (pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex)
_MISSING = (type(pd.NA), type(pd.NaT))
_TIMES = (pd.Timestamp, pd.Timedelta)
_SCALARS = (*_MISSING, *_TIMES, pd.Period, pd.Interval)

_MOST_CELLS = 20_000_000
"""Rows with keys of their own make a frame of nearly all blanks. JSON may ask for this many."""


class PandasPlugin(TypePlugin):
    """In JSON a frame is {"columns", "dtypes", "index", "data"}, with a list for each row."""

    def owns(self, cls: type) -> bool:
        return issubclass(cls, (*_SHAPES, *_SCALARS))

    def shape(self, cls: type) -> Shape | None:
        return next((shape(cls) for base, shape in _SHAPES.items() if issubclass(cls, base)), None)

    def stored_classes(self) -> Iterable[type]:
        return *_SHAPES, *_INDEXES, *_TIME_INDEXES

    def codecs(self) -> Iterable[Codec[Any]]:
        return [
            Codec(type(pd.NA), lambda _: None, lambda _: pd.NA),
            Codec(type(pd.NaT), lambda _: None, lambda _: pd.NaT),
            Codec(pd.Timestamp, lambda time: [time.asm8, time.tzinfo], _timestamp),
            Codec(pd.Timedelta, lambda span: span.asm8, pd.Timedelta),
            Codec(pd.Period, lambda period: [period.ordinal, period.freqstr], _period),
            Codec(pd.Interval, lambda i: [i.left, i.right, i.closed], lambda p: pd.Interval(*p)),
        ]

    def to_json(self, value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            return {
                "columns": value.columns.tolist(),
                "dtypes": list(map(str, value.dtypes)),
                "index": value.index.tolist(),
                "data": list(value.itertuples(index=False, name=None)),
            }
        if isinstance(value, pd.Series):
            index, data = value.index.tolist(), value.tolist()
            return {"name": value.name, "dtype": str(value.dtype), "index": index, "data": data}
        if isinstance(value, pd.Index):
            return value.tolist()
        if isinstance(value, _MISSING):
            return None
        return value.isoformat() if isinstance(value, _TIMES) else str(value)

    def from_json(self, cls: type, data: Any) -> Any:
        try:
            if issubclass(cls, pd.DataFrame):
                return cls(_frame_from(data))
            if issubclass(cls, pd.Series):
                return cls(_series_from(data))
            if not isinstance(data, list if issubclass(cls, pd.Index) else str):
                raise ValueError(f"a {cls.__name__} is not {type(data).__name__}")
            return cls(data)
        except (TypeError, LookupError, OverflowError, NotImplementedError) as error:
            raise ValueError(f"it is no {cls.__name__}: {error}") from None

    def keep_hidden(self, old: Any, new: Any) -> Any:
        from stepstream.plugins.pandas_edits import edited_frame, edited_series

        if isinstance(old, pd.DataFrame):
            return edited_frame(old, new)
        return edited_series(old, new) if isinstance(old, pd.Series) else new

    def json_schema(self, cls: type) -> dict[str, Any]:
        if issubclass(cls, pd.DataFrame | pd.Series):
            return {"type": ["object", "array"]}
        return {"type": "array" if issubclass(cls, pd.Index) else "string"}


def _timestamp(parts: list[Any]) -> Any:
    instant, zone = parts
    return (
        pd.Timestamp(instant) if zone is None else pd.Timestamp(instant, tz="UTC").tz_convert(zone)
    )


def _period(parts: list[Any]) -> Any:
    return pd.Period(ordinal=parts[0], freq=parts[1])


def _frame_from(data: Any) -> Any:
    """Takes what `to_json` gives, a list of rows, or a list for each column by its name."""
    if isinstance(data, list):
        names = {name for row in data if isinstance(row, dict) for name in row}
        widest = max((len(row) for row in data if isinstance(row, list)), default=0)
        _check_size(len(data), len(names) + widest)
        return pd.DataFrame(data)
    if not isinstance(data, dict):
        raise ValueError("a DataFrame is a list of rows, or an object")
    if not {"columns", "data"} <= data.keys() <= {"columns", "dtypes", "index", "data"}:
        if not all(isinstance(column, list) for column in data.values()):
            raise ValueError("each column of a DataFrame is a list")
        return pd.DataFrame(data)
    rows, names, index = data["data"], data["columns"], data.get("index")
    if any(len(row) != len(names) for row in rows) or (index and len(index) != len(rows)):
        raise ValueError("a DataFrame has a value for each column and each label of its index")
    dtypes = data.get("dtypes") or [None] * len(names)
    columns = [_column([row[i] for row in rows], dtype) for i, dtype in enumerate(dtypes)]
    frame = pd.DataFrame(dict(enumerate(columns)), index=range(len(rows)))
    frame.columns = _labels(names)
    return frame.set_axis(_labels(index)) if index else frame


def _series_from(data: Any) -> Any:
    """Takes what `to_json` gives, a list, or an object of values by their labels."""
    if not isinstance(data, list | dict):
        raise ValueError("a Series is a list, or an object")
    if isinstance(data, list) or not isinstance(data.get("data"), list):
        return pd.Series(data)
    series = _column(data["data"], data.get("dtype")).rename(_label(data.get("name")))
    return series.set_axis(_labels(data["index"])) if data.get("index") else series


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > _MOST_CELLS:
        raise ValueError(f"a DataFrame may have {_MOST_CELLS:,} cells, blank ones included")


def _column(cells: list[Any], dtype: str | None) -> Any:
    kind = None if dtype is None else pd.api.types.pandas_dtype(str(dtype))
    if kind is not None and kind.kind in "SUV" and not pd.api.types.is_extension_array_dtype(kind):
        raise ValueError(f"a column cannot have the dtype {dtype}")  # its width could be any
    return pd.Series(cells, dtype=kind)


def _label(label: Any) -> Any:
    return tuple(label) if isinstance(label, list) else label


def _labels(labels: list[Any]) -> Any:
    is_default = labels == list(range(len(labels)))
    return pd.RangeIndex(len(labels)) if is_default else pd.Index(list(map(_label, labels)))
