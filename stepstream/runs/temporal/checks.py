"""What a server can refuse at once, without running a node."""

from functools import partial
from typing import Any

from stepstream import CompiledGraph, Store
from stepstream.checkpoint import Transaction
from stepstream.control import Json, Resume
from stepstream.engine import check_resume
from stepstream.errors import ResumeError
from stepstream.extend import find_row
from stepstream.runs.rows import Given, RunRow


async def check_start(graph: CompiledGraph[Any], store: Store, row: RunRow, given: Given) -> None:
    """Refuse input on a waiting thread, and answers that are stale or plainly wrong.

    The worker checks again, and has the last word.
    """
    if given.resume is not None:
        answers = {id: Json(answer) for id, answer in given.resume.items()}
        await check_resume(graph, row.thread, Resume(answers))
    minds_questions = given.input is not None and not row.asked.abandon
    if minds_questions and await store.read(partial(_is_waiting, row.thread)):
        raise ResumeError(
            f"Thread {row.thread!r} is waiting for an answer. Resume it with one, "
            "or pass abandon to drop the question and start afresh."
        )


def _is_waiting(thread: str, sql: Transaction) -> bool:
    row = find_row(sql, thread)
    return row is not None and row.status == "waiting"
