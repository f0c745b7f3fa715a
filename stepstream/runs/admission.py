"""Checks a request for a run, and gives it a row."""

import os
import time
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, get_args

from msgspec import json

from stepstream.base.control import Json
from stepstream.checkpoint import claims, tables
from stepstream.checkpoint.database import Transaction
from stepstream.checkpoint.store import Store, check_thread, new_thread_id
from stepstream.checkpoint.threads import metadata_text
from stepstream.engine.options import check_choice, check_options
from stepstream.engine.outcome import input_of
from stepstream.engine.plan import Plan
from stepstream.errors import GraphError, UpdateError
from stepstream.modes.json import to_json
from stepstream.runs import rows
from stepstream.runs.errors import InputError, NotFoundError, TooManyRunsError
from stepstream.runs.rows import OWNER, Given, IfBusy, Request, RunRow


def check_input(plan: Plan, update: Any) -> None:
    """Refuse JSON that a client may not write: a `Private` field, or one outside `input=`."""
    for name in plan.schema.private.keys() & (update if isinstance(update, dict) else ()):
        raise InputError(f"The input has {name!r}, which callers cannot write.")
    try:
        input_of(plan, Json(update), plan.schema.with_defaults({}))
    except UpdateError as error:
        raise InputError(str(error)) from None


def _check_given(plan: Plan, given: Given, thread: str | None) -> None:
    for name, value in (("input", given.input), ("resume", given.resume)):
        if value is not None and not isinstance(value, dict):
            raise InputError(f"{name} must be a JSON object, not {type(value).__name__}.")
    if given.input is not None and given.resume is not None:
        raise InputError("A run takes input or resume, not both.")
    if given.input is not None:
        check_input(plan, given.input)
    elif thread is None:
        raise InputError("A run needs input, or else the thread that it is to resume or continue.")


def _hash(*values: Any) -> str:
    return blake2b(
        json.encode(json.decode(to_json(values)), order="sorted"), digest_size=12
    ).hexdigest()


def new_row(
    plan: Plan,
    graph: str,
    given: Given,
    thread: str | None,
    modes: str | Iterable[str],
    if_busy: IfBusy,
    abandon: bool,
    metadata: Mapping[str, Any],
    user: str | None,
    key: str | None,
    backend: str,
) -> RunRow:
    _check_given(plan, given, thread)
    for name, text in (("user", user), ("key", key)):
        if text is not None and type(text) is not str:
            raise InputError(f"{name} must be text, not {type(text).__name__}.")
    try:
        check_choice("if_busy", if_busy, get_args(IfBusy))
        asked = sorted(check_options(plan, {"modes": modes, "abandon": abandon}).modes)
        metadata_text(metadata)
        place = new_thread_id() if thread is None else check_thread(thread)
    except GraphError as error:
        raise InputError(str(error)) from None
    if user is not None and OWNER in metadata:
        raise InputError(f"The key {OWNER!r} in metadata is reserved for the thread's user.")
    fingerprint = (
        "" if key is None else _hash(graph, given, thread, asked, metadata, if_busy, abandon)
    )
    owned = dict(metadata) | ({} if user is None else {OWNER: user})
    request = json.encode(Request(asked, owned, if_busy, abandon, fingerprint))
    run = os.urandom(12).hex() if key is None else _hash(user, key)
    return RunRow(run, graph, place, user, backend, time.time(), request)


def admit(
    store: Store, row: RunRow, given: Given, most: int, sql: Transaction
) -> tuple[RunRow | None, bool]:
    """Add `row`. Returns the run that it repeats, if any, and whether its thread is free."""
    asked = row.asked
    # First, as that keeps other writers away. The run's id stands in for a thread here, because
    # two requests with one key may each have made up a thread of their own.
    thread = tables.find_rows(sql, [row.thread, row.id]).get(row.thread)
    if asked.fingerprint and (earlier := rows.find(sql, row.id)):
        if earlier.asked.fingerprint != asked.fingerprint:
            raise InputError("This idempotency key was used for another request. Use a new key.")
        return earlier, False
    ahead = rows.unfinished_on(sql, row.thread)
    owners = [json.decode(thread.metadata).get(OWNER)] if thread else [r.user_id for r in ahead]
    is_foreign = owners and row.user_id not in (None, owners[0])
    if is_foreign or (given.input is None and not owners):
        raise NotFoundError(f"There is no thread {row.thread!r}.")
    is_busy = bool(ahead or (thread and claims.is_running(sql, store.lane, thread)))
    if is_busy and asked.if_busy == "reject":
        raise claims.busy(row.thread)
    if sql.run("SELECT count(*) FROM stepstream_runs WHERE ended IS NULL")[0][0] >= most:
        raise TooManyRunsError(f"There are {most} unfinished runs already. Try again later.")
    for other in ahead if asked.if_busy == "replace" else ():
        rows.flag_cancel(other.id, sql)
    # Turns go by this time, so another machine's clock must not put the run ahead of others.
    row.created = max([row.created, *(other.created + 1e-6 for other in ahead)])
    rows.insert(sql, row, to_json(given))
    return None, not is_busy
