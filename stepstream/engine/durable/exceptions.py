"""Carries a node's exception to the run's worker, where `retry` and `on_failure` look at it.

As with stored values, nothing is unpickled or imported: a class is looked up among those that the
process has already.
"""

import traceback
from contextlib import suppress
from typing import Any

from msgspec import Struct

from stepstream.channels.values.thawing import thaw
from stepstream.checkpoint.format.codec import Packer, Unpacker, Unstorable
from stepstream.errors import message_of


class Raised(Struct, array_like=True):
    """An exception. All but `classes` and `members` is packed."""

    classes: list[tuple[str, str]]
    """The module and name of its class, and of each base."""
    message: Any
    traceback: Any
    args: Any
    attributes: dict[str, Any]
    members: "list[Raised]"
    """Those of an exception group."""


class RemoteTraceback(Exception):
    """The cause of an exception from another process, which shows where it was raised there."""


def pack_error(error: BaseException, packer: Packer) -> Raised:
    """Arguments and attributes that cannot be stored are left out."""
    message = message_of(error)
    members = error.exceptions if isinstance(error, ExceptionGroup) else ()
    args = _storable({"args": error.args}, packer).get("args") or packer.pack((message,))
    return Raised(
        classes=[(cls.__module__, cls.__qualname__) for cls in type(error).__mro__],
        message=packer.pack(message),
        traceback=packer.pack("\n" + "".join(traceback.format_exception(error)).rstrip()),
        args=packer.pack((error.message,)) if isinstance(error, ExceptionGroup) else args,
        attributes=_storable(vars(error), packer),
        members=[pack_error(member, packer) for member in members],
    )


def _storable(values: dict[str, Any], packer: Packer) -> dict[str, Any]:
    packed = {}
    for name, value in values.items():
        with suppress(Unstorable, RecursionError):
            packed[name] = packer.pack(value)
    return packed


def unpack_error(raised: Raised, packer: Packer) -> BaseException:
    """An exception of the same class if that can be made here, or else of its nearest base."""
    unpack = Unpacker(packer, lenient=True).unpack
    message, args = unpack(raised.message), unpack(raised.args)
    if raised.members:
        args = (*args, [unpack_error(member, packer) for member in raised.members])
    attributes = {name: thaw(unpack(value)) for name, value in raised.attributes.items()}
    loaded = _loaded_classes()
    for base in (*(loaded[name] for name in raised.classes if name in loaded), Exception):
        with suppress(Exception):  # as from a class that is final, or makes itself another way
            error = _instance(base, args, attributes)
            if loaded.get(raised.classes[0]) is not base or message_of(error) != message:
                error = _instance(_lookalike(base, *raised.classes[0], message), args, attributes)
            break
    BaseException.__setattr__(error, "__cause__", RemoteTraceback(unpack(raised.traceback)))
    return error


def _instance(cls: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    """Made without `__init__`, whose parameters need not be the exception's `args`."""
    error: BaseException = cls.__new__(cls, *args)
    BaseException.__setattr__(error, "args", args)
    vars(error).update(attributes)
    return error


def _lookalike(base: type, module: str, name: str, message: str) -> type:
    body = {"__module__": module, "__str__": lambda _: message, "_is_lookalike": True}
    return type(name.rpartition(".")[2], (base,), body)


def _loaded_classes() -> dict[tuple[str, str], type]:
    found: dict[tuple[str, str], type] = {}
    pending: list[type] = [Exception, SystemExit]
    while pending:
        cls = pending.pop()
        if "_is_lookalike" not in vars(cls):
            found[cls.__module__, cls.__qualname__] = cls
            pending += type.__subclasses__(cls)
    return found
