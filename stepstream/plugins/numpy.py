"""The type plugin for numpy's arrays and scalars.

An array cannot be frozen, because libraries in C write to one whatever its flags say. So it counts
as a mutable model: each task gets a copy, which is compared with the original afterwards.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, get_args, get_origin

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from stepstream.channels.types.numbers import plain_json
from stepstream.channels.types.plugin import TypePlugin
from stepstream.channels.types.shape import Contents, Shape
from stepstream.channels.types.to_json import FOR_CLIENTS
from stepstream.control import Codec

Array = np.ndarray[Any, Any]

_MOST_PADDING = 64 * 2**20
"""An array of text gives each item the room of the longest. JSON may ask for this many bytes."""


class NumpyPlugin(TypePlugin):
    """Owns arrays and scalars. A `memmap` stands for a file, and is passed by reference."""

    def owns(self, cls: type) -> bool:
        return issubclass(cls, np.ndarray | np.generic) and not issubclass(cls, np.memmap)

    def shape(self, cls: type) -> Shape | None:
        if not issubclass(cls, np.ndarray) or cls.__name__ == "MaskedConstant":
            return None
        return _MaskedShape(cls) if hasattr(cls, "fill_value") else ArrayShape(cls)

    def stored_classes(self) -> Iterable[type]:
        return np.ndarray, np.matrix, np.recarray, np.ma.MaskedArray

    def codecs(self) -> Iterable[Codec[Any]]:
        scalars = {np.dtype(code).type for code in np.typecodes["All"] if code != "O"}
        return [_scalar_codec(cls) for cls in scalars]

    def to_json(self, value: Any) -> Any:
        if value.dtype.kind == "M":
            return np.datetime_as_string(value).tolist()
        if value.dtype.kind == "m":
            return value.astype("m8[us]").tolist()
        if value.dtype.kind == "f" and value.dtype.itemsize != 8:
            return value.astype(str).astype(float).tolist()  # 0.1, and not 0.10000000149011612
        return value.tolist()

    def from_json(self, cls: Any, data: Any) -> Any:
        if issubclass(cls, np.ndarray):
            return array_from_json(data).view(cls)
        if isinstance(data, list | dict):
            raise ValueError(f"a {cls.__name__} is a single value")
        if cls.__module__ == "numpy" and cls not in np.sctypeDict.values():  # such as np.floating
            return array_from_json(data)[()]
        if issubclass(cls, np.integer) and not (type(data) in (int, float) and data % 1 == 0):
            raise ValueError(f"a {cls.__name__} is a whole number")
        if cls is np.bool_ and type(data) is not bool:
            raise ValueError("a bool is true or false")
        try:
            return cls(data)
        except (OverflowError, TypeError) as error:
            raise ValueError(str(error)) from None

    def keep_hidden(self, old: Any, new: Any) -> Any:
        """The dtype, if it holds every item that was sent, and the infinities that null hid."""
        if type(old) is not np.ndarray or old.ndim != new.ndim:
            return new
        kinds = old.dtype.kind + new.dtype.kind
        if kinds not in ("ff", "fi", "ii", "ui", "MU"):
            return new
        if kinds == "ff" and old.shape == new.shape:
            new = np.where(np.isnan(new) & np.isinf(old), old, new)
        try:
            with np.errstate(all="ignore"):
                typed = new.astype(old.dtype)
        except ValueError:  # text that is no time
            return new
        is_exact = FOR_CLIENTS.parsed(typed) == FOR_CLIENTS.parsed(new)
        return typed if is_exact else new

    def reader(
        self, hint: Any, marks: tuple[Any, ...], state: type | None
    ) -> Callable[[Any], Any] | None:
        """An annotation such as `NDArray[np.float32]` says which numbers the array is to hold."""
        dtypes = get_args(get_args(hint)[-1]) if get_origin(hint) is np.ndarray else ()
        is_concrete = bool(dtypes) and dtypes[0] in np.sctypeDict.values()
        if not is_concrete or np.dtype(dtypes[0]).kind not in "biuf" or _has_validators(marks):
            return None
        return partial(_numbers_from_json, np.dtype(dtypes[0]))

    def json_schema(self, cls: type) -> dict[str, Any]:
        kinds = {np.ndarray: "array", np.bool_: "boolean", np.integer: "integer"}
        kinds |= {np.floating: "number", np.generic: "string"}
        return {"type": next(name for base, name in kinds.items() if issubclass(cls, base))}


def _scalar_codec(cls: Any) -> Codec[Any]:
    """A scalar is stored as Python's like of it if there is one, and otherwise as an array."""
    if np.dtype(cls).char in "?bhilqpnBHILQPNefdFDSU":
        return Codec(cls, cls.item, cls)
    return Codec(cls, np.array, lambda array: array[()])


def array_from_json(data: Any) -> Array:
    """The array for nested lists of bools, numbers or text. Among numbers, null is NaN."""
    cells = np.array(data, dtype=object)
    kinds = set(map(type, cells.flat))
    if list in kinds:
        raise ValueError("the rows of an array must have one length")
    if kinds == {str}:
        if 4 * cells.size * max(map(len, cells.flat)) > _MOST_PADDING:
            raise ValueError("an array of text may take 64 MB, with each item as long as any")
        return cells.astype(str)
    if kinds == {bool}:
        return cells.astype(bool)
    if kinds & {str, bool, dict}:
        return cells
    try:
        return cells.astype(np.int64 if kinds == {int} else np.float64)
    except OverflowError:
        return cells


def _has_validators(marks: tuple[Any, ...]) -> bool:
    """Whether pydantic is to read the annotation. It then asks for the bare type in its turn."""
    return any(type(mark).__module__.startswith("pydantic.") for mark in marks)


def _numbers_from_json(dtype: np.dtype[Any], data: Any) -> Array:
    array = array_from_json(plain_json(data))
    if array.dtype.kind in ("b" if dtype.kind == "b" else "if") or not array.size:
        with np.errstate(all="ignore"):
            typed = array.astype(dtype)
        if dtype.kind == "f" or np.array_equal(typed, array):
            return typed
    raise ValueError(f"not all of its items are of the type {dtype}")


def _holds_objects(array: Array) -> bool:
    """Whether the array's bytes are pointers, to Python's objects or to text of any length."""
    return bool(array.dtype.hasobject) or array.dtype.kind == "T"


def have_same_bits(a: Array, b: Array) -> bool:
    """Whether two arrays of one shape and dtype are alike. `==` would miss NaN and -0.0."""
    if a.itemsize in (1, 2, 4, 8):
        bits = np.dtype(f"u{a.itemsize}")
        return bool((a.view(bits, np.ndarray) == b.view(bits, np.ndarray)).all())
    return a.tobytes() == b.tobytes()


class ArrayShape(Shape):
    """Opens an array into its "dtype", its "shape", and its "bytes" or else its "items"."""

    mutable = True

    def open(self, value: Array) -> Contents:
        plain = np.asarray(value)
        is_text = plain.dtype.kind == "T"
        dtype: Any = "T" if is_text else dtype_to_descr(plain.dtype)
        contents = {"dtype": dtype, "shape": list(plain.shape)}
        if _holds_objects(plain):
            return contents | {"items": plain.ravel().tolist()}
        return contents | {"bytes": plain.tobytes()}

    def build(self, contents: Contents) -> Any:
        dtype, shape = descr_to_dtype(contents["dtype"]), contents["shape"]
        if "items" in contents:
            items = contents["items"]
            is_text = dtype.kind == "T"
            flat = np.array(items, dtype) if is_text else np.fromiter(items, dtype, len(items))
        else:
            flat = np.frombuffer(contents["bytes"], dtype)  # it refuses a dtype of pointers
        array = flat.reshape(shape).copy()
        return array if self.cls is np.ndarray else array.view(self.cls)

    # What follows saves copying the bytes into the dict that `open` gives.

    def parts(self, value: Array) -> Collection[Any]:
        return super().parts(value) if value.dtype.hasobject else ()

    def map(self, value: Array, convert: Callable[[Any], Any]) -> Any:
        return super().map(value, convert) if value.dtype.hasobject else value.copy(order="K")

    def comparable(self, a: Array, b: Array) -> tuple[Contents, Contents]:
        if _holds_objects(a) or _holds_objects(b):
            return super().comparable(a, b)
        is_same = a.shape == b.shape and a.dtype == b.dtype and have_same_bits(a, b)
        return {"is_same": is_same}, {"is_same": True}


class _MaskedShape(Shape):
    mutable = True

    def open(self, value: Any) -> Contents:
        mask = None if value.mask is np.ma.nomask else value.mask
        return {"data": value.data, "mask": mask, "fill_value": np.array(value.fill_value)}

    def build(self, contents: Contents) -> Any:
        mask = np.ma.nomask if contents["mask"] is None else contents["mask"]
        return self.cls(contents["data"], mask=mask, fill_value=contents["fill_value"])
