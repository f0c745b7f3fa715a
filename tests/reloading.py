"""A check on every test: what a run returned is what its store loads.

The latest run of each thread is noted as it ends. Before its store closes, or else after the test,
the thread is loaded afresh from the database, as of that run's last record, and the two are
compared. A test that damages its store on purpose is marked `no_reloading`.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps

import anyio
import pytest

from stepstream import CompiledGraph, Store
from stepstream.checkpoint.sql import queries
from stepstream.engine.api.execution import Execution
from tests.properties.harness import exactly

_MOST_THREADS = 40


class Ending:
    """How a run left its thread."""

    def __init__(self, execution, result):
        self.plan, self.result = execution.frame.plan, result
        self.values = execution.frame.progress.at.values
        self.writer = execution.frame.run.recorder.writer

    async def difference(self, store):
        """How the stored thread differs, if it does and is still there."""
        writer, thread = self.writer, self.result.thread
        if writer.failure or not writer.is_claimed or writer.committed != writer.position:
            return None  # the run was told that its last records were not stored
        row = await store.read(partial(queries.find_row, thread=thread))
        if row is None or row.origin != writer.claim.origin or row.floor > writer.position:
            return None
        if row.copied and row.position < writer.position:
            return None  # it was deleted, and a replica's shorter history has taken its place
        loaded = await CompiledGraph(self.plan, store).get_state(thread, at=writer.position)
        ours = self._summary(self.result, self.plan.schema.plain(self.values))
        theirs = self._summary(loaded, loaded.state)
        if ours == theirs:
            return None
        return f"Thread {thread!r} ended as\n  {ours[:2000]}\nbut loads as\n  {theirs[:2000]}"

    def _summary(self, result, state):
        fields = sorted(self.plan.schema.read(state).items())
        questions = [(question.id, question.value) for question in result.interrupts]
        where = (result.status, result.step, result.next, result.parent_id)
        summary = repr((*where, exactly([questions, fields])))
        return re.sub(r" at 0x\w+", "", summary)


class Ledger:
    def __init__(self):
        self.endings, self.stores = {}, {}  # by lane, which the views of one store share
        self.faults = []

    def note(self, execution, result):
        if execution.caller is None and execution.frame.run.recorder is not None:
            self.stores.setdefault(execution._store.queue, execution._store)
            threads = self.endings.setdefault(execution._store.queue, {})
            if len(threads) < _MOST_THREADS or result.thread in threads:
                threads[result.thread] = Ending(execution, result)

    async def check(self, store):
        for ending in list(self.endings.pop(store.queue, {}).values()):
            try:
                self.faults.append(await ending.difference(store))
            except Exception as error:
                self.faults.append(f"Thread {ending.result.thread!r} does not load: {error!r}")

    async def check_the_rest(self):
        for store in map(self.stores.get, list(self.endings)):
            was_open = store.queue.is_open
            await self.check(store)
            if not was_open:
                await store.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.get_closest_marker("no_reloading"):
        return (yield)
    ledger, get_result, close = Ledger(), Execution.result, Store.close

    def noted_result(execution):
        result = get_result(execution)
        ledger.note(execution, result)
        return result

    @wraps(close)
    async def checked_close(store):
        with anyio.CancelScope(shield=True):
            await ledger.check(store)
        await close(store)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Execution, "result", noted_result)
        patch.setattr(Store, "close", checked_close)
        outcome = yield
    if ledger.endings:
        with ThreadPoolExecutor(1) as pool:  # this thread may be holding the test's event loop
            pool.submit(anyio.run, ledger.check_the_rest).result()
    if faults := list(filter(None, ledger.faults)):
        pytest.fail("\n".join(faults[:3]), pytrace=False)
    return outcome
