"""Each public class and call has a docstring that documents each of its parameters by name."""

import inspect
import pkgutil

import docstring_parser
import msgspec
import pytest

from tools.public_api import SUPPORTING_TYPES, public_names

PATHS = [f"{module}.{name}" for module, names in public_names().items() for name in names]
PATHS += SUPPORTING_TYPES


def is_ours(thing):
    return getattr(thing, "__module__", "").split(".")[0] == "stepstream"


def documented(thing):
    """The names under `Args:` and `Attributes:` in the docstring of `thing` itself."""
    parsed = docstring_parser.parse(thing.__doc__ or "", docstring_parser.Style.GOOGLE)
    return {entry.arg_name.lstrip("*") for entry in parsed.params if entry.description}


def parameters(function):
    names = inspect.signature(function).parameters
    return [name for name in names if name not in ("self", "cls") and not name.startswith("_")]


def call_faults(name, function):
    if not function.__doc__:
        return [f"{name} has no docstring"]
    missing = [each for each in parameters(function) if each not in documented(function)]
    return [f"{name} does not document {each}" for each in missing]


def constructor_parameters(cls):
    if issubclass(cls, dict) and hasattr(cls, "__total__"):  # a TypedDict
        return list(cls.__annotations__)
    if issubclass(cls, msgspec.Struct | tuple) or is_ours(cls.__init__):
        return parameters(cls)
    return []


def class_faults(name, cls):
    """A class's parameters may be documented on it, on its `__init__` or on a base of ours."""
    bases = [base for base in cls.__mro__ if is_ours(base)]
    known = set().union(*(documented(base) | documented(base.__init__) for base in bases))
    faults = [] if cls.__doc__ else [f"{name} has no docstring"]
    missing = [each for each in constructor_parameters(cls) if each not in known]
    faults += [f"{name} does not document {each}" for each in missing]
    members = {key for base in bases for key in vars(base) if key[0] != "_"}
    others = (base for base in cls.__mro__ if not is_ours(base))  # whose docs cover an override
    for member in sorted(members.difference(*map(vars, others))):
        faults += member_faults(f"{name}.{member}", member, bases)
    return faults


def member_faults(name, member, bases):
    """An override without a docstring has that of the method that it overrides."""
    versions = [vars(base)[member] for base in bases if member in vars(base)]
    found = next((version for version in versions if version.__doc__), versions[0])
    if isinstance(found, property):
        return [] if found.__doc__ else [f"{name} has no docstring"]
    function = getattr(found, "__func__", found)  # a static method or a class method
    is_test = member.startswith("test_")  # the conformance suite's, which only pytest calls
    return call_faults(name, function) if inspect.isfunction(function) and not is_test else []


def faults_of(name, thing):
    if not is_ours(thing):  # a constant, or an alias of a type
        return []
    if inspect.isclass(thing):
        return class_faults(name, thing)
    return call_faults(name, thing) if inspect.isfunction(thing) else []


@pytest.mark.parametrize("path", PATHS)
def test_a_public_name_documents_its_parameters(path):
    faults = faults_of(path, pkgutil.resolve_name(path))
    assert not faults, "\n".join(faults)


def test_each_kind_of_omission_is_found():
    class Order(msgspec.Struct):
        """An order, whose size is mentioned only here.

        Attributes:
            item: What is ordered.
        """

        item: str
        size: int

        @property
        def price(self): ...

        @staticmethod
        def parse(text): ...

        def ship(self, to, *, fast=False, **labels):
            """Ship it.

            Args:
                to: Where.
                **labels: What to write on it.
            """

    Order.__module__ = "stepstream.shop"
    assert faults_of("Order", Order) == [
        "Order does not document size",
        "Order.parse has no docstring",
        "Order.price has no docstring",
        "Order.ship does not document fast",
    ]
