"""Runs that outlive their caller: a journal that any reader can join, and the back ends."""

from stepstream.runs.errors import InputError, NotFoundError, TooManyRunsError, UnavailableError
from stepstream.runs.journal.follower import Event, Follower
from stepstream.runs.rows import OWNER, RunInfo
from stepstream.runs.runner import RunContext
from stepstream.runs.service import Backend, Runs

__all__ = [
    "OWNER",
    "Backend",
    "Event",
    "Follower",
    "InputError",
    "NotFoundError",
    "RunContext",
    "RunInfo",
    "Runs",
    "TooManyRunsError",
    "UnavailableError",
]
