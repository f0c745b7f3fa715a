"""What a task remembers from one time that it runs to the next: answers, and `once` results.

Both are found by the task's address, a key, and how often the task has used that key before.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Self

from stepstream.base.control import Interrupt, Json
from stepstream.channels.checks import NOTHING, compile_check
from stepstream.channels.convert import from_json, json_schema
from stepstream.channels.hints import reachable_classes, resolve
from stepstream.channels.isolation import TOO_DEEP, freeze, thaw
from stepstream.checkpoint.bodies import Answer, Once, Question
from stepstream.checkpoint.codec import TAG, Packer, Unpacker, Unstorable
from stepstream.engine.attempt import Attempt
from stepstream.engine.frame import Suspended
from stepstream.engine.options import needs_store
from stepstream.errors import GraphError, ResumeError, UpdateError

if TYPE_CHECKING:
    from stepstream.checkpoint.head import Memory


def _identify(attempt: Attempt, call: str, key: str) -> tuple[str, int]:
    """The id of this use of `key`, and how many uses came before it."""
    if attempt.is_over:
        raise attempt.over()
    if not isinstance(key, str):
        raise GraphError(
            f"{attempt.task.node.who} must give rt.{call} a name as its first argument, "
            f"not a {type(key).__name__}."
        )
    before = attempt.count(call, key)
    recorder = attempt.frame.run.recorder
    identity = (recorder and recorder.salt, attempt.address, call, key, before)
    return blake2b(ascii(identity).encode(), digest_size=8).hexdigest(), before


def _pack(packer: Packer, value: Any, what: str) -> Any:
    try:
        return packer.pack(freeze(value))
    except RecursionError:
        raise UpdateError(f"{what} {TOO_DEEP}.") from None
    except Unstorable as error:
        raise UpdateError(f"{what} cannot be stored: {error}.") from error.__cause__


_schema_of = lru_cache(maxsize=256)(json_schema)


async def ask(attempt: Attempt, key: str, value: Any, hint: Any) -> Any:
    """The answer to the question, if it has one. Otherwise store it, and suspend the task."""
    frame, node = attempt.frame, attempt.task.node
    if (recorder := frame.run.recorder) is None:
        raise needs_store(f"The interrupt in node {node.name!r}")
    question_id, _ = _identify(attempt, "interrupt", key)
    refusal = None
    if (answer := recorder.memory.answers.get(question_id)) is not None:
        try:
            return _read_answer(answer, hint, frame.packer)
        except (ValueError, Unstorable) as error:
            refusal = _refused(question_id, key, str(error))
    if question_id not in recorder.memory.open:
        schema = None if hint is Any else _schema_of(hint)
        what = f"The value of interrupt {key!r} in node {node.name!r}"
        about = _pack(recorder.packer, [key, node.name, list(frame.namespace), schema], what)
        about.append(_pack(recorder.packer, value, what))
        recorder.ask(frame, Question(question_id, attempt.address, about))
    attempt.is_suspended = True
    recorder.refusal = recorder.refusal or refusal
    await recorder.commit()
    raise Suspended


def _read_answer(answer: Answer, hint: Any, packer: Packer) -> Any:
    value = Unpacker(packer.extended(reachable_classes([hint]))).unpack(answer.value)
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
            packed = _pack(packer.extended(open_ended=True), value, "it")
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
    return error and f"the answer{error.json_path[1:]}: {error.message[:200]}"


class Effect:
    """One call of `rt.once`, as a context: if it raises, the next call takes its place."""

    def __init__(self, attempt: Attempt, key: str, function: Callable[..., Any]) -> None:
        self._attempt, self._key, self._function = attempt, key, function
        self._id, self._before = _identify(attempt, "once", key)
        self._what = f"The result of once({key!r}) in node {attempt.task.node.name!r}"
        self._run = run = attempt.frame.run
        self.loop = run.loop
        self._done: dict[str, tuple[Any, int]] = vars(run).setdefault("done", {})
        stored = run.recorder and run.recorder.memory.done.get(self._id)
        if stored and self._id not in self._done:
            try:
                value = Unpacker(self._packer()).unpack(stored.value)
            except Unstorable as error:
                raise ResumeError(f"{self._what} no longer fits: {error}.") from None
            self._done[self._id] = (value, stored.calls)
        self.is_done = self._id in self._done

    def _packer(self) -> Packer:
        function = self._function
        while hasattr(function, "func"):
            function = function.func
        declared = getattr(function, "__annotations__", {}).get("return", Any)
        hint = function if isinstance(function, type) else resolve(declared, function)
        packer: Packer = self._attempt.frame.packer
        return packer.extended(reachable_classes([hint]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        attempt = self._attempt
        if self._id not in self._done and attempt.count("once", self._key, 0) == self._before + 1:
            attempt.count("once", self._key, -1)

    async def store(self, result: Any) -> None:
        try:
            frozen = freeze(result)
        except RecursionError:
            raise UpdateError(f"{self._what} {TOO_DEEP}.") from None
        calls, recorder = self._attempt.calls, self._run.recorder
        if recorder is not None:
            packed = _pack(self._packer(), frozen, self._what)
            recorder.remember(self._attempt.frame, Once(self._id, packed, calls))
        self._done[self._id] = (frozen, calls)
        if recorder is not None:
            await recorder.commit()

    def result(self) -> Any:
        value, calls = self._done[self._id]
        # Graphs that the function called keep their numbers, though they are not called again.
        self._attempt.calls = max(self._attempt.calls, calls)
        return thaw(value)
