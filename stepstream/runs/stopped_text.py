"""The editor of a served run, which finds in the journal what the run had shown when it stopped."""

from collections.abc import Mapping
from typing import Any

from stepstream import MessagesPart, Store
from stepstream.checkpoint import Transaction
from stepstream.engine import GraphDescription
from stepstream.runs.conversation import ConversationEditor, ShownText, Write
from stepstream.runs.journal.appender import Journal
from stepstream.runs.journal.stored import streamed_messages
from stepstream.runs.turns import Go


class JournalEditor(ConversationEditor):
    """It reads the text back only if the run is stopped, so a token costs no more for it."""

    def __init__(self, graph: GraphDescription, go: Go, store: Store, journal: Journal) -> None:
        super().__init__(graph, go.given.revision)
        self._row, self._store, self._journal = go.row, store, journal

    def before_continuing(self, values: Mapping[str, Any]) -> dict[str, Any]:
        is_taken_up = self._row.status != "queued"  # its start has seen to this
        return {} if is_taken_up else super().before_continuing(values)

    async def after_cancel(self, values: Mapping[str, Any], step: int, write: Write) -> None:
        if self._journal.has_streamed:
            await self._journal.store_all()
            self.shown = await self._store.read(self._read_shown)
            await super().after_cancel(values, step, write)
            self._journal.spare(self.kept)

    def _read_shown(self, sql: Transaction) -> ShownText:
        shown = ShownText()
        for item in streamed_messages(sql, self._row.id):
            if isinstance(item, MessagesPart):
                shown.add(item)
            else:
                shown.settle(item)
        return shown
