"""Exit statuses, and how an exception becomes a message and one of them."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from io import StringIO
from types import TracebackType

import click

from stepstream.cli.display.text import visible, without_passwords
from stepstream.errors import StepstreamError

STORE_VARIABLE = "STEPSTREAM_STORE"

_PLUMBING = {
    "stepstream",
    "click",
    "anyio",
    "trio",
    "asyncio",
    "importlib",
    "contextlib",
    "concurrent",
}


class Exit(IntEnum):
    COMPLETED = 0
    FAILED = 1
    USAGE = 2
    STOPPED = 3
    INTERRUPTED = 130


class OutputClosed(BaseException):
    """Nobody reads our output any more. A `BrokenPipeError` could as well be a node's own."""


@contextmanager
def reporting() -> Iterator[None]:
    """Turn whatever the block raises into a message and an exit."""
    try:
        yield
    except click.exceptions.Exit:
        raise
    except (KeyboardInterrupt, click.Abort):
        sys.exit(Exit.INTERRUPTED)
    except OutputClosed:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's last flush would complain
        sys.exit(Exit.STOPPED)
    except click.ClickException as error:
        text = StringIO()
        error.show(text)
        click.echo(_printable(text.getvalue()), err=True, nl=False)
        sys.exit(error.exit_code)
    except Exception as error:
        report(error)
        sys.exit(Exit.FAILED)


def report(error: BaseException) -> None:
    """Print `error`. Only an exception in the user's code gets a traceback."""
    _trim(error, set())
    if not isinstance(error, StepstreamError):
        text = "".join(traceback.format_exception(error))
    else:
        lines = [f"Error: {error}", *getattr(error, "__notes__", ())]
        at = error.__traceback__
        if at is not None:
            lines.append(f"At {at.tb_frame.f_code.co_filename}, line {at.tb_lineno}.")
        cause = error.__cause__
        if _is_from_users_code(cause):  # a reducer or a codec, say
            lines.insert(0, "".join(traceback.format_exception(cause)))
        text = "\n".join(lines)
    click.echo(_printable(text.rstrip()), err=True)


def _printable(text: str) -> str:
    return visible(without_passwords(text, [*sys.argv[1:], os.environ.get(STORE_VARIABLE, "")]))


def _is_from_users_code(error: BaseException | None) -> bool:
    """Whether a trimmed traceback starts outside the libraries that a store or check calls."""
    if error is None or error.__traceback__ is None:
        return False
    libraries = {"aiosqlite", "psycopg", "psycopg_pool", "filelock", "msgspec", "pydantic"}
    return _package(error.__traceback__) not in libraries | sys.stdlib_module_names


def _trim(error: BaseException | None, seen: set[int]) -> None:
    """Start the tracebacks of `error`, and of the errors behind it, at the user's code."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    at = error.__traceback__
    while at is not None and _package(at) in _PLUMBING:
        at = at.tb_next
    error.__traceback__ = at
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for other in (error.__cause__, error.__context__, *members):
        _trim(other, seen)


def _package(at: TracebackType) -> str:
    return str(at.tb_frame.f_globals.get("__name__")).partition(".")[0]
