"""Interrupts: asking a question, and checking its answer."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stepstream.base.control import Interrupt, Json
from stepstream.channels.checks import NOTHING, compile_check
from stepstream.channels.convert import from_json, json_schema
from stepstream.channels.frozen import ATOMS
from stepstream.channels.hints import reachable_classes
from stepstream.channels.isolation import thaw
from stepstream.checkpoint.bodies import Answer, Question
from stepstream.checkpoint.codec import TAG, Packer, Unpacker, Unstorable
from stepstream.engine.attempt import Attempt
from stepstream.engine.memory import identify, pack_value
from stepstream.engine.options import needs_store
from stepstream.errors import GraphError, ResumeError, UpdateError

if TYPE_CHECKING:
    from stepstream.checkpoint.head import Memory


async def ask(attempt: Attempt, key: str, value: Any, hint: Any) -> Any:
    """The answer to the question, if it has one. Otherwise store it, and suspend the task."""
    frame, node = attempt.frame, attempt.task.node
    if (recorder := frame.run.recorder) is None:
        raise needs_store(f"The interrupt in node {node.name!r}")
    if isinstance(hint, str | int | float | list | dict):
        raise GraphError(f"{node.who} must give answer= the type of the answer, such as bool.")
    question_id, _, _ = identify(attempt, "interrupt", key)
    refusal = None
    if (answer := recorder.memory.answers.get(question_id)) is not None:
        try:
            return _read_answer(answer, hint, frame.packer)
        except (ValueError, Unstorable) as error:
            refusal = _refused(question_id, key, str(error))
    if question_id not in recorder.memory.open:
        schema = None if hint is Any else json_schema(hint)
        what = f"The value of interrupt {key!r} in node {node.name!r}"
        packer = _knowing(frame.packer, hint)
        about = pack_value(packer, [key, node.name, list(frame.namespace), schema], what)
        about.append(pack_value(packer, value, what))
        recorder.ask(frame, Question(question_id, attempt.address, about))
    raise attempt.suspend(refusal)  # whoever catches this commits the question


def _knowing(packer: Packer, hint: Any) -> Packer:
    return packer if hint is Any else packer.extended(reachable_classes([hint]))


def _read_answer(answer: Answer, hint: Any, packer: Packer) -> Any:
    value = Unpacker(_knowing(packer, hint)).unpack(answer.value)
    if answer.is_json:
        return from_json(hint, thaw(value), "the answer")
    if mismatch := compile_check(hint).test(value, NOTHING):
        raise ValueError(mismatch.explain("the answer"))
    return thaw(value)


def _refused(question_id: str, key: str, reason: str) -> ResumeError:
    return ResumeError(
        f"The answer to interrupt {question_id} ({key!r}) does not fit: {reason.rstrip('.')}. "
        "The question is still open."
    )


def interrupts_of(memory: "Memory", packer: Packer) -> tuple[Interrupt, ...]:
    """The open questions, in the order of their tasks."""
    interrupts = []
    for question in sorted(memory.open.values(), key=lambda question: question.address):
        key, node, namespace, schema, value = thaw(
            Unpacker(packer, lenient=True).unpack(question.about)
        )
        interrupts.append(Interrupt(question.id, key, value, node, tuple(namespace), schema))
    return tuple(interrupts)


def check_answers(given: Any, memory: "Memory", packer: Packer, thread: str) -> dict[str, Answer]:
    """The answers of a `Resume`, packed. Refuses all of them if one is stale or plainly wrong.

    Only the node knows its `answer=` class, so here JSON values are held against the class's
    schema. `ask` has the last word, and opens the question again if it refuses the answer.
    """
    if not isinstance(given, Mapping) or not given:
        raise ResumeError("Resume takes a dict of answers by interrupt id: Resume({id: answer}).")
    pending = {interrupt.id: interrupt for interrupt in interrupts_of(memory, packer)}
    answers = {}
    for question_id, answer in given.items():
        if question_id not in pending:
            ids = ", ".join(f"{i.id} ({i.key!r})" for i in list(pending.values())[:10])
            raise ResumeError(
                f"Thread {thread!r} has no open interrupt with the id {question_id!r}: it is "
                f"unknown, or was answered or dropped. Open now: {ids or 'none'}."
            )
        interrupt, is_json = pending[question_id], type(answer) is Json
        value = answer.data if is_json else answer
        try:
            packed = pack_value(packer.extended(open_ended=type(value) not in ATOMS), value, "it")
        except UpdateError as error:
            raise _refused(question_id, interrupt.key, str(error)) from None
        if (
            interrupt.schema
            and _is_json(packed)
            and (reason := _violation(interrupt.schema, value))
        ):
            raise _refused(question_id, interrupt.key, reason)
        answers[question_id] = Answer(packed, is_json)
    return answers


def _is_json(packed: Any) -> bool:
    if isinstance(packed, dict):
        return TAG not in packed and all(map(_is_json, packed.values()))
    return all(map(_is_json, packed)) if isinstance(packed, list) else not isinstance(packed, bytes)


def _violation(schema: dict[str, Any], value: Any) -> str | None:
    from jsonschema import Draft202012Validator, exceptions
    from referencing import Registry

    validator = Draft202012Validator(schema, registry=Registry())  # which fetches no reference
    error = exceptions.best_match(validator.iter_errors(value))
    return error and f"{error.message[:200]}{f' (at {error.json_path[2:]})' if error.path else ''}"
