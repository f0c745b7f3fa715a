"""Gives a frame or a series that a client has edited what its JSON could not say.

JSON has null for both NaN and infinity, and text for a `Decimal` or a date. It has no categories
that are unused, and neither the names nor the type of an index. Without the held value, an edit to
one cell would lose these in all the others.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from stepstream.channels.types.from_json import from_json
from stepstream.channels.types.pairing import canonical
from stepstream.channels.types.to_json import FOR_CLIENTS

_Origins = list[int | None]
"""For each label of an edited axis, its position on the held one. None for a new label."""


def edited_frame(old: Any, new: Any) -> Any:
    """The frame `new`, with all that it has in common with `old` as it is there."""
    rows, columns = _origins(old.index, new.index), _origins(old.columns, new.columns)
    frame = new.copy()
    for position, origin in enumerate(columns):
        if origin is not None:
            column = _column(old.iloc[:, origin], new.iloc[:, position], rows)
            frame.isetitem(position, column.set_axis(frame.index))
    frame.index = _axis(old.index, new.index, rows)
    frame.columns = _axis(old.columns, new.columns, columns)
    frame.attrs = old.attrs
    return frame


def edited_series(old: Any, new: Any) -> Any:
    """The series `new`, with all that it has in common with `old` as it is there."""
    rows = _origins(old.index, new.index)
    series = _column(old, new, rows).set_axis(_axis(old.index, new.index, rows))
    series.name = old.name if canonical(old.name) == canonical(new.name) else new.name
    series.attrs = old.attrs
    return series


def _origins(old: Any, new: Any) -> _Origins:
    """A label that the held axis has twice is known only if no label has changed."""
    if FOR_CLIENTS.parsed(old) == FOR_CLIENTS.parsed(new):
        return list(range(len(new)))
    positions: dict[bytes, int | None] = {}
    for position, label in enumerate(map(canonical, old)):
        positions[label] = None if label in positions else position
    return [positions.get(label) for label in map(canonical, new)]


def _axis(old: Any, new: Any, origins: _Origins) -> Any:
    if origins == list(range(len(old))):
        return old.copy()
    if None not in origins:
        return old.take(origins)
    if old.nlevels != new.nlevels or set(origins) == {None}:
        return new
    levels = [
        _level(old.get_level_values(level), new.get_level_values(level))
        for level in range(old.nlevels)
    ]
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def _level(old: Any, new: Any) -> Any:
    """The labels `new` with the name of `old`, and with its dtype if that changes none of them."""
    with suppress(TypeError, ValueError, OverflowError):
        typed = pd.Index(new.tolist(), dtype=old.dtype) if old.dtype.kind in "Mm" else new
        return typed.rename(old.name)
    return new.rename(old.name)


def _column(old: Any, new: Any, rows: _Origins) -> Any:
    """The cells of `new`, of which those that came back unchanged are the ones in `old`."""
    if str(old.dtype) != str(new.dtype):
        return new.copy()
    if isinstance(old.dtype, pd.CategoricalDtype):
        return _with_categories(old.dtype, new)
    if old.dtype != object and old.dtype.kind != "f":
        return new.copy()
    shown, sent = FOR_CLIENTS.parsed(old.tolist()), FOR_CLIENTS.parsed(new.tolist())
    # Positions in the held cells followed by the new ones.
    sources = [
        row if row is not None and _is_same(shown[row], cell) else len(old) + position
        for position, (row, cell) in enumerate(zip(rows, sent, strict=True))
    ]
    cells = _like(old.dropna().tolist(), new) if old.dtype == object else new
    return pd.concat([old, cells], ignore_index=True).take(sources)


def _is_same(shown: Any, sent: Any) -> bool:
    return bool(shown == sent) and isinstance(shown, bool) == isinstance(sent, bool)


def _like(held: Sequence[Any], new: Any) -> Any:
    """The cells of `new` in the one class that all `held` cells have, where they can be read so."""
    kinds = set(map(type, held))
    if len(kinds) != 1 or kinds <= {str, int, float, bool, list, dict}:
        return new
    [kind] = kinds

    def read(cell: Any) -> Any:
        try:
            return None if cell is None else from_json(kind, cell, "")
        except ValueError:
            return cell

    return pd.Series(np.fromiter(map(read, new), object, len(new)), dtype=object)


def _with_categories(held: Any, new: Any) -> Any:
    """The column `new` with the `held` categories in their order, and then any that it adds."""
    by_json = {canonical(category): category for category in held.categories}
    own = [by_json.get(canonical(category), category) for category in new.cat.categories]
    added = [category for category in new.cat.categories if canonical(category) not in by_json]
    dtype = pd.CategoricalDtype([*held.categories, *added], held.ordered) if added else held
    codes = np.append(dtype.categories.get_indexer(own), -1)[new.cat.codes]  # -1 is a blank
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))
