"""What a server can refuse at once, without running a node."""

from functools import partial

from stepstream.checkpoint.format.fold import Replay
from stepstream.checkpoint.sql import queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.store import Store
from stepstream.control import Json
from stepstream.engine.durable.interrupts import check_answers
from stepstream.engine.durable.restore import packer_of
from stepstream.engine.graph.plan import Plan
from stepstream.errors import ResumeError
from stepstream.runs.rows import Given, RunRow


async def check_start(plan: Plan, store: Store, row: RunRow, given: Given) -> None:
    """Refuse input on a waiting thread, and answers that are stale or plainly wrong.

    The worker checks again, and has the last word.
    """
    if given.resume is not None:
        answers = {id: Json(answer) for id, answer in given.resume.items()}
        replay = await store.read(partial(_questions, row.thread))
        check_answers(answers, replay, packer_of(plan), row.thread)
    minds_questions = given.input is not None and not row.asked.abandon
    if minds_questions and await store.read(partial(_is_waiting, row.thread)):
        raise ResumeError(
            f"Thread {row.thread!r} is waiting for an answer. Resume it with one, "
            "or pass abandon to drop the question and start afresh."
        )


def _is_waiting(thread: str, sql: Transaction) -> bool:
    row = queries.find_row(sql, thread)
    return row is not None and row.status == "waiting"


def _questions(thread: str, sql: Transaction) -> Replay:
    row = queries.find_row(sql, thread)
    return queries.load_head(sql, row, None).replay if row else Replay()
