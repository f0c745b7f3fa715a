"""Reads from a function's bytecode which fields of its state it can get hold of.

Arrays and mutable dataclasses cannot be made to refuse a change, and nothing can see a function
take one from a plain dict or object. So a function would need a copy of them all. But most
functions only ever write `state["name"]`, `state.get("name")` or `state.name`, and then no other
field can be reached. Any other use of the parameter, and any instruction that this module does not
know, counts as reading everything. A new Python can thus make a function slower, but not unsafe.
"""

import dis
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from stepstream.channels.schema import Reads, Schema

_Instruction = tuple[str, Any]
"""An operation and its argument."""

_FRAME_READERS = frozenset(
    {"_getframe", "breakpoint", "currentframe", "eval", "exec", "locals", "stack", "vars"}
)
"""Names by which a function could reach its parameter without naming it."""
_SYNONYMS = {
    "BINARY_SUBSCR": "SUBSCRIPT",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "PRECALL": "CALL",
}
"""One name for operations that differ only in speed, or between versions of Python."""
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
}
_LONGEST_PATTERN = 8


class StateReader:
    """Says what a node or a router reads of its state. It looks at the code when first asked."""

    __slots__ = ("_code", "_function", "_position", "_reads")

    def __init__(self, function: Any) -> None:
        if type(function) is partial and not function.args:
            function = function.func
        self._position = int(type(function) is MethodType)
        self._function = function.__func__ if self._position else function
        self._code: CodeType | None = None
        self._reads: Reads | None = None

    def reads(self, schema: Schema[Any]) -> Reads | None:
        """The fields that the function can reach, or None if that may be any."""
        if type(self._function) is FunctionType and self._function.__code__ is not self._code:
            code = self._function.__code__  # which IPython's autoreload replaces
            self._reads = _reads_of(code, self._position, schema)
            self._code = code
        return self._reads


def _reads_of(code: CodeType, position: int, schema: Schema[Any]) -> Reads | None:
    if code.co_argcount <= position:
        return None
    reads: dict[str, bool] = {}
    for following in _uses(code, code.co_varnames[position]):
        field, rest = _key_in(following) if schema.is_dict else _attribute_in(following)
        if field is None or not (schema.is_dict or field in schema.fields):
            return None
        reads[field] = reads.get(field, True) and _is_index(rest)
    return reads


def _uses(code: CodeType, name: str) -> Iterator[list[_Instruction]]:
    """For each load of a variable, the instructions that follow. For any other use, none."""
    if not _FRAME_READERS.isdisjoint(code.co_names):
        yield []
    is_shared = name in code.co_cellvars or name in code.co_freevars
    instructions = list(_instructions(code))
    for place, (operation, argument) in enumerate(instructions):
        if is_shared and operation == "LOAD_FAST":
            continue  # this only passes the variable's cell to an inner function
        if ("DEREF" in operation or "FAST" in operation) and _mentions(argument, name):
            is_load = operation in ("LOAD_FAST", "LOAD_DEREF")
            yield instructions[place + 1 : place + 1 + _LONGEST_PATTERN] if is_load else []
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and name in inner.co_freevars:
            yield from _uses(inner, name)


def _mentions(argument: Any, name: str) -> bool:
    return name in argument if isinstance(argument, tuple) else bool(argument == name)


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    for each in dis.get_instructions(code):
        if each.opname in _PAIRS:
            yield from zip(_PAIRS[each.opname], each.argval, strict=True)
        elif each.opname == "BINARY_OP" and each.argrepr == "[]":
            yield "SUBSCRIPT", None
        elif each.opname != "EXTENDED_ARG":
            yield _SYNONYMS.get(each.opname, each.opname), each.argval


def _key_in(following: list[_Instruction]) -> tuple[str | None, list[_Instruction]]:
    """The key that these instructions take from a dict, and those that come after them."""
    match following:
        case [("LOAD_CONST", str(key)), ("SUBSCRIPT", _), *rest]:
            return key, rest
        case [("LOAD_ATTR", "get"), ("LOAD_CONST", str(key)), *rest]:
            match rest:
                case [("CALL", 1), *_]:
                    return key, []
                case [("LOAD_CONST", _) | ("BUILD_LIST" | "BUILD_MAP", 0), ("CALL", 2), *_]:
                    return key, []
    return None, []


def _attribute_in(following: list[_Instruction]) -> tuple[str | None, list[_Instruction]]:
    """The attribute that these instructions take from an object, and those that come after."""
    match following:
        case [("LOAD_ATTR", name), *rest]:
            return name, rest
    return None, []


def _is_index(following: list[_Instruction]) -> bool:
    """Whether these instructions take one item from a value, and keep nothing else of it."""
    match following:
        case [("LOAD_CONST" | "LOAD_FAST", _), ("SUBSCRIPT", _), *_]:
            return True
    return False
