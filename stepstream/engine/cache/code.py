"""Hashes a node's code with all that it is set up with, the same in every process.

It follows closures, defaults, partials, bound objects, and the globals that the application's own
code names. Other objects are opened as pickle would open them. A wrong hit is a wrong result, so
what cannot be read makes the hash unique, and the node then shares results with no other.
"""

import copyreg
import dis
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from hashlib import sha256
from pickle import PickleBuffer
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from stepstream.channels.types.hints import innermost
from stepstream.checkpoint.store import Store
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.graph.plan import Node, Plan

_MOST_VALUES = 200_000
_PLUMBING = frozenset(
    [
        "_abc",
        "_asyncio",
        "_contextvars",
        "_queue",
        "_ssl",
        "_thread",
        "_weakrefset",
        "anyio",
        "asyncio",
        "concurrent",
        "httpcore",
        "httpcore2",
        "logging",
        "opentelemetry",
        "queue",
        "ssl",
        "threading",
        "trio",
        "truststore",
        "urllib3",
        "weakref",
    ]
)
"""Packages whose objects change as a program runs, and are no settings: locks, pools and so on."""
_CLASS_DECLARATIONS = ("__doc__", "__annotations__", "__pydantic_fields__", "__struct_defaults__")
_MISSING = object()
_MOST_WATCHED_ITEMS = 64
_ITEMS = "[]"
"""Stands for the name of any item of a dict, among those of variables and attributes."""


class _Unreadable(Exception):
    """A setting cannot be told from another. The text says which."""


class CodeHash:
    """The hash of a node, and of `others` that bear on its results.

    Attributes:
        digest: The hash.
        fault: Why it is unique to this object, if it is.
    """

    def __init__(self, node: Node, others: Iterable[Any]) -> None:
        hasher = _Hasher()
        hasher.note_own(node.body)
        self.fault: str | None = None
        try:
            self.digest = hasher.hash([sys.version_info[:2], node.name, node.body, *others])
        except (_Unreadable, RuntimeError) as error:  # too deep, or changed by another thread
            self.digest, self.fault = os.urandom(32), str(error)
        self._watched = [
            (read, value) for name, read, value in hasher.bindings if name not in hasher.assigned
        ]

    def is_stale(self) -> bool:
        """Whether a variable or an attribute has been given another value since, from outside."""
        return any(read() is not value for read, value in self._watched)


class _Hasher:
    """One walk over values."""

    def __init__(self) -> None:
        self._own_packages: set[str] = set()
        self._seen: dict[int, tuple[Any, bytes]] = {}
        self._count = self._depth = self._globals_entered = 0
        self.bindings: list[tuple[str, Callable[[], Any], Any]] = []
        """Each variable or attribute that was read: its name, how to read it again, its value."""
        self.assigned: set[str] = set()
        """The names that the code itself assigns to, such as those of its counters."""

    def note_own(self, body: Any) -> None:
        """The package of a node's function is the application's, even if it is installed."""
        self._own_packages.add(_package(getattr(innermost(body), "__module__", None)))

    def hash(self, value: Any) -> bytes:
        kind = type(value)
        self._count += 1
        if self._count > _MOST_VALUES:
            raise _Unreadable(f"it holds over {_MOST_VALUES:,} values")
        if kind is str:
            return sha256(b"s" + value.encode("utf-8", "surrogatepass")).digest()
        if kind in (bytes, bytearray, PickleBuffer):
            return sha256(
                b"b" + sha256(value.raw() if kind is PickleBuffer else value).digest()
            ).digest()
        if kind in (int, float, complex, bool) or value is None or value is ...:
            return sha256(f"n{hex(value) if kind is int else repr(value)}".encode()).digest()
        if id(value) not in self._seen:
            self._depth += 1
            self._seen[id(value)] = (value, self.hash(f"the value at depth {self._depth}"))
            parts = list(map(self.hash, self._parts(value)))
            self._depth -= 1
            ordered = sorted(parts) if kind in (set, frozenset) else parts
            digest = sha256(b"".join([self.hash(kind.__qualname__), *ordered])).digest()
            self._seen[id(value)] = (value, digest)
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (list, tuple, set, frozenset):
            return list(value)
        if kind in (dict, MappingProxyType):
            return [part for item in value.items() for part in item]
        if kind is FunctionType:
            return self._function(value)
        if kind is CodeType:
            shape = (value.co_argcount, value.co_kwonlyargcount, value.co_exceptiontable)
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, *shape]
        if kind is MethodType:
            return [value.__func__, value.__self__]
        if kind is partial:
            return [value.func, value.args, value.keywords]
        if kind in (staticmethod, classmethod):
            return [value.__func__]
        if kind in (property, cached_property):
            return [value.fget if kind is property else value.func]
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, ModuleType | Store):
            return [value.name if issubclass(kind, Store) else value.__name__]
        if issubclass(kind, Enum):
            return [kind, value.name, value.value]
        if issubclass(kind, CompiledGraph | Plan):
            plan = value if kind is Plan else value.plan
            for node in plan.nodes.values():
                self.note_own(node.body)
            return _graph(plan)
        return [kind] if _package(kind.__module__) in _PLUMBING else self._object(value)

    def _is_own(self, module: Mapping[str, Any]) -> bool:
        """Whether the module with these globals is the application's, and not a library's."""
        package, file = _package(module.get("__name__")), str(module.get("__file__"))
        if package == "stepstream" or (package in sys.stdlib_module_names and _is_python(file)):
            return False
        return package in self._own_packages or not ("-packages" in file and "lib" in file.lower())

    def _function(self, function: Any) -> Iterator[Any]:
        code, module = function.__code__, function.__globals__
        yield from (function.__name__, code, function.__defaults__, function.__kwdefaults__)
        self.bindings.append(("", partial(getattr, function, "__code__"), code))
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        held = [self._bind(name, partial(_contents, cell)) for name, cell in cells]
        yield from held
        if not self._is_own(module):
            yield from (module.get("__name__"), vars(function).get("__wrapped__"))
            return
        yield from (vars(function), os.path.basename(str(module.get("__file__"))))
        steps = list(_instructions(code))
        if function.__name__ not in ("__init__", "__post_init__"):
            stores = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
            self.assigned.update(name for op, name in steps if op in stores)
            self.assigned.update(_ITEMS for op, _ in steps if op == "STORE_SUBSCR")
        attributes = [name for op, name in steps if op in ("LOAD_ATTR", "LOAD_METHOD")]
        self._globals_entered += 1
        yield from self._named(module, [name for op, name in steps if "LOAD_GLOBAL" in op], held)
        modules = [each for each in held if self._is_own_module(each)]
        for each in modules:  # it grows as modules are found in modules
            found: list[Any] = []
            yield from self._named(vars(each), attributes, found)
            modules += [new for new in found if self._is_own_module(new) and new not in modules]
        self._globals_entered -= 1

    def _is_own_module(self, value: Any) -> bool:
        return type(value) is ModuleType and self._is_own(vars(value))

    def _named(self, module: dict[str, Any], names: list[str], found: list[Any]) -> Iterator[Any]:
        """Each of `names` that a module has, and then its value, which is added to `found`."""
        for name in dict.fromkeys(names):
            if name in module and not name.startswith("__"):
                found.append(self._bind(name, partial(module.get, name)))
                yield from (name, found[-1])

    def _bind(self, name: str, read: Callable[[], Any]) -> Any:
        value = read()
        self.bindings.append((name, read, value))
        if type(value) is dict and len(value) <= _MOST_WATCHED_ITEMS:
            self.bindings += [(_ITEMS, partial(value.get, key), value[key]) for key in list(value)]
        return value

    def _is_own_class(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return module is None or self._is_own(vars(module))

    def _class(self, cls: type) -> Iterator[Any]:
        yield cls.__qualname__
        if not self._is_own_class(cls):
            yield cls.__module__
            return
        yield cls.__bases__
        members = vars(cls)
        for name, member in list(members.items()):
            is_code = type(member) in (FunctionType, staticmethod, classmethod)
            if is_code or name in _CLASS_DECLARATIONS or not name.startswith("__"):
                is_slot = type(member).__name__ in ("member_descriptor", "getset_descriptor")
                yield from (name, None if is_slot else self._bind(name, partial(members.get, name)))

    def _object(self, value: Any) -> Iterator[Any]:
        kind: Any = type(value)
        yield kind
        held = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
        is_own = self._is_own_class(kind)
        for name in list(held):
            if is_own or not name.startswith("_"):
                self._bind(name, partial(held.get, name))
        reduced: Any = None
        with suppress(Exception):
            reducer = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else kind.__reduce_ex__(value, 5)
        if isinstance(reduced, str):  # a built-in function, say, or what a decorator has made
            yield from (reduced, getattr(value, "__module__", None), held.get("__wrapped__"))
        elif reduced is not None and kind is not object:
            yield from reduced[:3]
            yield from (list(items or ()) for items in reduced[3:5])
        elif held and _is_plain_python(kind):
            yield held
        elif not self._globals_entered and value is not _MISSING:  # a global goes by its name
            raise _Unreadable(f"it holds a {kind.__qualname__}, which cannot be looked into")


def _graph(plan: Plan) -> Iterator[Any]:
    yield from (plan.schema.declared, plan.around, list(plan.joins.values()))
    for node in (plan.entry, *plan.nodes.values()):
        yield from (node.name, node.body, node.defer, node.through_middleware)
        yield [task.node.name for task in node.edges]
        for router in node.routers:
            yield router.function
            yield [(key, [t.node.name for t in tasks]) for key, tasks in router.choices.items()]


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for each in dis.get_instructions(code):
        yield each.opname, each.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return _MISSING


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_python(file: str) -> bool:
    """Whether a module with this `__file__` came with Python. A built-in one has none."""
    return file == "None" or file.startswith(os.path.dirname(os.__file__))


def _is_plain_python(cls: type) -> bool:
    """Whether all that an instance holds is in its `__dict__`."""
    return cls.__basicsize__ <= _Hasher.__basicsize__
