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
    if given.input is not None and given.resume is not None:
        raise InputError("A run takes input or resume, not both.")
    if given.input is None and thread is None:
        raise InputError("A run needs input, or else the thread that it is to resume or continue.")
    if given.input is not None:
        check_input(plan, given.input)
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
    thread = tables.find_row(sql, row.thread)  # first, as that keeps other writers from the thread
    asked = row.asked
    if asked.fingerprint and (earlier := rows.find(sql, row.id)):
        if earlier.asked.fingerprint != asked.fingerprint:
            raise InputError("This idempotency key was used for another request. Use a new key.")
        return earlier, False
    ahead = rows.unfinished_on(sql, row.thread)
    owners = [other.user_id for other in ahead[: thread is None]]
    owners += [json.decode(thread.metadata).get(OWNER)] if thread else []
    is_foreign = row.user_id is not None and any(owner != row.user_id for owner in owners)
    if is_foreign or (given.input is None and not owners):
        raise NotFoundError(f"There is no thread {row.thread!r}.")
    is_busy = bool(ahead or (thread and claims.is_running(sql, store.lane, thread)))
    if is_busy and asked.if_busy == "reject":
        raise claims.busy(row.thread)
    if sql.run("SELECT count(*) FROM stepstream_runs WHERE ended IS NULL")[0][0] >= most:
        raise TooManyRunsError(f"There are {most} unfinished runs already. Try again later.")
    for other in ahead if asked.if_busy == "replace" else ():
        sql.run("UPDATE stepstream_runs SET cancel = 1 WHERE id = ?", other.id)
    # Turns go by this time, so another machine's clock must not put the run ahead of others.
    row.created = max([row.created, *(other.created + 1e-6 for other in ahead)])
    row.owner = sql.owner
    sql.stay_alive()
    rows.insert(sql, row, to_json(given))
    return None, not is_busy
