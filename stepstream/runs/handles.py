"""Puts a stored run in the engine's terms: its input, its options and its editor."""

from typing import Any

from msgspec import json

from stepstream import CompiledGraph, Store
from stepstream.engine import describe
from stepstream.extend import RunHandle, StateEditor
from stepstream.runs.ending import JournalListener
from stepstream.runs.journal.appender import Journal
from stepstream.runs.rows import CONVERSATION, GivenToNewThread
from stepstream.runs.turns import Go


def make_handle(
    graph: CompiledGraph[Any], store: Store, go: Go, listener: JournalListener, context: Any
) -> tuple[RunHandle[Any], bool]:
    """The engine's handle for a run whose turn has come. It has not been started.

    Also says whether the run keeps the text that it has streamed, if it is stopped.
    """
    editor = _editor_for(graph, go, store, listener.sink)
    options: dict[str, Any] = _options_of(go) | {"context": context, "editor": editor}
    given, is_new = go.given.for_engine(), isinstance(go.given, GivenToNewThread)
    handle = RunHandle(
        graph, given, listener, go.paused, is_new=is_new, user=go.row.user_id, **options
    )
    return handle, editor is not None


def _editor_for(
    app: CompiledGraph[Any], go: Go, store: Store, journal: Journal
) -> StateEditor | None:
    if CONVERSATION not in app.plan.schema.reducers:
        return None
    # These import the models' package, which a graph with no conversation has no use for.
    from stepstream.runs.conversation import has_conversation
    from stepstream.runs.stopped_text import JournalEditor

    graph = describe(app)
    return JournalEditor(graph, go, store, journal) if has_conversation(graph) else None


def _options_of(go: Go) -> dict[str, Any]:
    row, asked, revision = go.row, go.row.asked, go.given.revision
    is_first_try = row.status == "queued"
    rewind_to = asked.terms.rewind_to if is_first_try else None
    return {
        **asked.terms.options,
        "thread": row.thread,
        # From updates parts the journal learns whose messages stand, whether or not it keeps them.
        "modes": {*asked.modes, "updates"} if "messages" in asked.modes else asked.modes,
        "metadata": asked.metadata if is_first_try else None,
        "abandon": asked.abandon,
        "rewind_to": revision.rewind_to if revision and rewind_to is None else rewind_to,
        "client": json.decode(asked.client),
    }
