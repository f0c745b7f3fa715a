"""What a server can refuse at once, without running a node."""

from functools import partial

from stepstream.base.control import Json
from stepstream.checkpoint import tables
from stepstream.checkpoint.database import Transaction
from stepstream.checkpoint.head import Memory
from stepstream.checkpoint.store import Store
from stepstream.engine.plan import Plan
from stepstream.engine.questions import check_answers
from stepstream.engine.restore import packer_of
from stepstream.errors import ResumeError
from stepstream.runs.rows import Given, RunRow


async def check_start(plan: Plan, store: Store, row: RunRow, given: Given) -> None:
    """Refuse input on a waiting thread, and answers that are stale or plainly wrong.

    The worker checks again, and has the last word.
    """
    if given.resume is not None:
        answers = {id: Json(answer) for id, answer in given.resume.items()}
        memory = await store.read(partial(_questions, row.thread))
        check_answers(answers, memory, packer_of(plan), row.thread)
    minds_questions = given.input is not None and not row.asked.abandon
    if minds_questions and await store.read(partial(_is_waiting, row.thread)):
        raise ResumeError(
            f"Thread {row.thread!r} is waiting for an answer. Resume it with one, "
            "or pass abandon to drop the question and start afresh."
        )


def _is_waiting(thread: str, sql: Transaction) -> bool:
    row = tables.find_row(sql, thread)
    return row is not None and row.status == "waiting"


def _questions(thread: str, sql: Transaction) -> Memory:
    row = tables.find_row(sql, thread)
    return tables.load_head(sql, row, None).memory if row else Memory()
