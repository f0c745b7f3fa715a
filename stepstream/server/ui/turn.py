"""What one request of a chat UI asks of a thread.

A client sends its whole conversation and state each time, but the thread is the record. So only
what is new is taken: the user's latest messages, answers, and the fields that the client changed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Annotated, Any, Unpack

from msgspec import Meta, Struct, to_builtins
from starlette.exceptions import HTTPException

from stepstream import CompiledGraph, MessagesPart, Result, Stream, UpdatesPart
from stepstream.concurrency import off_loop
from stepstream.control import END, Interrupt
from stepstream.engine import GraphDescription, RunOptions, describe
from stepstream.errors import ResumeError, ThreadConflictError
from stepstream.llm import Client, ClientResult, Message, to_message
from stepstream.modes import Part
from stepstream.runs import (
    CONVERSATION,
    ConversationEditor,
    Given,
    InputError,
    Revision,
    has_conversation,
)
from stepstream.server.routes.api import as_input_error, check_writable
from stepstream.server.ui.comparing import (
    as_stored,
    changed_fields,
    field_names,
    history_of,
    is_users,
    places_of,
    takes_messages,
)
from stepstream.server.ui.edits import plan_edit, revise
from stepstream.server.ui.translator import UI_MODES, Translator
from stepstream.server.ui.wire import call_to_make

Id = Annotated[str, Meta(min_length=1, max_length=1000)]


class RunStart(Struct, frozen=True):
    """How a run is to start. With neither `input` nor `resume`, it continues its thread."""

    input: dict[str, Any] | None = None
    resume: dict[str, Any] | None = None
    revision: Revision | None = None
    drops_questions: bool = False
    """Whether the client has cancelled the thread's questions, which ends its pending tasks."""
    only_shows: bool = False
    """Whether nothing is to run: a page that loads a stopped thread must not undo the Stop."""

    async def drop_questions(self, app: CompiledGraph[Any], thread: str) -> None:
        if self.drops_questions:
            await app.update_state(thread, {}, goto=END)


class Turn(ABC):
    """One request of a chat UI. Get it from `read_turn`.

    A client sends its whole conversation and state each time. A turn takes only what is new to
    the thread: the user's latest messages, answers, and the fields that the client changed.

    Attributes:
        thread: The id that the client gave its conversation. The client chooses it, so put the
            user's id into the thread id that you make from it.
        messages: The conversation as the client sent it.
        client: The tools and the context that the client offers, for the run's `client=`.

    Args:
        thread: The attribute of that name.
        messages: The attribute of that name.
        input: Fields that the client asks to write, beside its messages.
        state: The client's copy of the state, of which only what it changed is written.
        client: The attribute of that name.
        results: The results that the client has for the calls of its latest reply, by call id.
    """

    def __init__(
        self,
        thread: str,
        messages: list[Message],
        input: dict[str, Any],
        state: dict[str, Any],
        client: Client | None,
        results: dict[str, ClientResult],
    ) -> None:
        self.thread, self.messages, self.client = thread, messages, client
        self.said = list(takewhile(lambda m: m.role == "user", reversed(messages)))[::-1]
        """The user's messages that nothing has answered yet."""
        self._input, self._state, self._results = input, state, results
        self._edit: dict[str, Any] | None = None
        """What the client is to be told of the edit that `run_start` has found in the request."""
        self._page_state: dict[str, Any] = {}
        """The keys of the client's state that are no field of the graph's."""
        self._editor: ConversationEditor | None = None

    @abstractmethod
    def translator(self, run: str | None, shows_errors: bool) -> Translator:
        """Make the translator that tells this client of a run, in the client's protocol.

        Args:
            run: The id of the served run, or None if the run is not served.
            shows_errors: Whether the client is sent the text of an exception.

        Returns:
            A translator for one stream.
        """

    @abstractmethod
    def _answer(
        self, interrupts: Sequence[Interrupt], has_new_message: bool, results: dict[str, Any]
    ) -> RunStart | None:
        """What the client says to the thread's open questions, beside a new message or not.

        `results` has the answers to those that are calls of its tools, by the questions' ids.
        """

    @property
    def is_watching(self) -> bool:
        """Whether the client asks only to see the run that is under way, if there is one."""
        return False

    def direct_to(self, graph: GraphDescription) -> None:
        """Note the graph that the turn is for, which tells the page's own state from the thread's.

        Args:
            graph: Its description.
        """
        fields = field_names(graph)
        self._page_state = {key: value for key, value in self._state.items() if key not in fields}

    async def stream(self, app: CompiledGraph[Any], **options: Unpack[RunOptions]) -> Stream[Any]:
        """Call `app.stream` on this turn's input.

        Args:
            app: The graph to run.
            **options: The options of `app.stream`. `modes` defaults to `UI_MODES`. With no
                `thread`, the client's history is the conversation, and no store is needed. With
                one, `abandon` defaults to true, so that a new message drops open questions, and an
                edit rewinds the thread in the run's first commit.

        Returns:
            The stream, not yet started. Pass it to `StreamResponse`, with this turn.

        Raises:
            HTTPException: 422 if the request does not fit the graph, or 409 if it does not fit
                the thread's condition.
        """
        thread, graph = options.get("thread"), describe(app)
        with _as_statuses():
            start = await self.run_start(app, thread)
            await start.drop_questions(app, thread or "")
        defaults: RunOptions = {"modes": UI_MODES}
        if thread is not None:
            defaults |= {"abandon": True, "client": self.client}
        elif self.client is not None:  # only a thread can wait for the result of a client's tool
            defaults["client"] = Client(context=self.client.context)
        if start.only_shows:
            defaults["steps"] = 0
        elif thread is not None and has_conversation(graph):
            defaults["editor"] = self._editor = ConversationEditor(graph, start.revision)
            defaults["rewind_to"] = start.revision.rewind_to if start.revision else None
        return app.stream(Given(start.input, start.resume).for_engine(), **defaults | options)

    def note_sent(self, part: Part[Any]) -> None:
        """Note a part of the stream, so that the thread keeps its text if the run is stopped.

        Args:
            part: The part that the client is sent next. `StreamResponse` passes each one.
        """
        if self._editor is not None and isinstance(part, MessagesPart):
            self._editor.shown.add(part)
        elif self._editor is not None and isinstance(part, UpdatesPart):
            self._editor.shown.settle(part.task)

    async def input_for(self, app: CompiledGraph[Any], thread: str | None = None) -> Any:
        """Work out the input of the run that answers this turn.

        For an edit or a regeneration, this first takes the thread back, in writes of its own.

        Args:
            app: The graph that is to run.
            thread: The thread that it is to run on. With none, the input has the client's history.

        Returns:
            What to pass to `app.stream` or `app.invoke`: an update, answers, or None to continue.

        Raises:
            HTTPException: 422 if the request does not fit the graph, or 409 if it does not fit
                the thread's condition.
        """
        with _as_statuses():
            start = await self.run_start(app, thread)
            await start.drop_questions(app, thread or "")
            if thread is not None and start.revision is not None:
                await revise(app, thread, start.revision)
        return Given(start.input, start.resume).for_engine()

    async def run_start(self, app: CompiledGraph[Any], thread: str | None) -> RunStart:
        """Decide how the run is to start. This writes nothing.

        Args:
            app: The graph that is to run.
            thread: The thread that it is to run on, or None if there is none yet.

        Returns:
            The run's input or answers, and what to do to the thread first.

        Raises:
            InputError: The request does not fit the graph.
            ResumeError: The request answers a question that is not open.
        """
        graph = describe(app)
        self.direct_to(graph)
        found = None if thread is None else await app.get_state(thread)
        start = await off_loop(self._run_start, graph, found)  # it reads all of both conversations
        message = start.revision and start.revision.replaces
        self._edit = None
        if thread is None or start.input is None or not message:
            return start
        fields = {field_names(graph)[key] for key in start.input} - {CONVERSATION}
        edit = await plan_edit(app, thread, message, fields)
        self._edit = {"messageId": message, "rewound": edit.revision.rewind_to is not None}
        messages = [*edit.preceding, *start.input[CONVERSATION]]
        return RunStart(start.input | {CONVERSATION: messages}, revision=edit.revision)

    def _run_start(self, graph: GraphDescription, found: Result[Any] | None) -> RunStart:
        found = None if found is None or found.status == "new" else found
        check_writable(graph, self._input, "input")
        stored = graph.values_of(found.state) if found else {}
        is_chat = takes_messages(graph)
        conversation = stored.get(CONVERSATION, []) if is_chat else []
        has_new_message = (
            is_chat and bool(self.said) and self.said[-1].id not in places_of(conversation)
        )
        interrupts = found.interrupts if found else ()
        results = self._results_for(interrupts, conversation)
        answers = {id: to_builtins(self._results[call]) for id, call in results.items()}
        answer = self._answer(interrupts, has_new_message, {} if self.said else answers)
        if answer is None:
            return self._ask(graph, found, stored, results.values())
        if has_new_message:
            raise InputError("The request has answers and a new message. Send the answers first.")
        return answer

    def _results_for(
        self, interrupts: Sequence[Interrupt], stored: Sequence[Any]
    ) -> dict[str, str]:
        """The open calls of its own tools that the client has results for, by interrupt id."""
        earlier = self.messages[: len(self.messages) - len(self.said)]
        answered = next((m.id for m in reversed(earlier) if m.role == "user"), None)
        # Some providers reuse the ids of calls, so a result from an earlier turn must not count.
        if answered in [message.id for message in stored if is_users(message)][:-1]:
            return {}
        calls = {interrupt.id: call_to_make(interrupt) for interrupt in interrupts}
        return {
            id: call.id
            for id, call in calls.items()
            if call is not None and call.id in self._results
        }

    def _ask(
        self,
        graph: GraphDescription,
        found: Result[Any] | None,
        stored: dict[str, Any],
        answered_calls: Iterable[str],
    ) -> RunStart:
        """The start of a run for a request that answers no question."""
        update, revision = changed_fields(self._state, graph, found, stored) | self._input, None
        is_chat, conversation = takes_messages(graph), stored.get(CONVERSATION, [])
        if is_chat and self.said and CONVERSATION in update:
            raise InputError(f"`input` has {CONVERSATION!r} too. Send each message in one place.")
        history = history_of(self.messages) if is_chat and found is None else []
        if history:
            update.setdefault(CONVERSATION, as_stored(graph, history))
        elif is_chat and self.said:
            messages, replaced = self._new_messages(conversation)
            update[CONVERSATION] = as_stored(graph, messages)
            # CopilotKit keeps the result of a tool with no follow-up for the user's next message.
            results = (self._results[call].message(call) for call in answered_calls)
            revision = Revision(replaces=replaced, results=tuple(results))
        elif self.said and not (self._input or self._state):
            raise InputError(
                "This graph takes no `messages`. Send its fields as `input`, or give its state "
                "the field `messages: Messages`."
            )
        if found and not update and (is_chat or found.status != "completed"):
            return RunStart(only_shows=is_chat and self._would_undo_a_stop(found, conversation))
        with as_input_error():
            graph.check_input(update, found.state if found else None)
        return RunStart(update, revision=revision)

    def _would_undo_a_stop(self, found: Result[Any], conversation: Sequence[Any]) -> bool:
        """Whether a request with nothing new must not continue the thread.

        A page that reloads may be seen here before its leaving has stopped the run.
        """
        if found.reason == "running" or (found.reason == "cancelled" and not self.messages):
            return True
        return bool(conversation) and to_message(conversation[-1]).is_incomplete

    def _new_messages(self, stored: Sequence[Any]) -> tuple[list[Message], str | None]:
        """The messages to write, and the id of the stored one that the client has gone back to."""
        places = places_of(stored)
        last = self.said[-1]
        if last.id in places:
            if not is_users(stored[places[last.id]]):
                raise InputError(f"Message {last.id!r} is not the user's, so it cannot be edited.")
            return [last], last.id
        return list(takewhile(lambda m: m.id not in places, reversed(self.said)))[::-1], None


@contextmanager
def _as_statuses() -> Iterator[None]:
    """For an app of the user's own, which knows Starlette's exception and not ours."""
    try:
        yield
    except InputError as error:
        raise HTTPException(422, str(error)) from None
    except (ResumeError, ThreadConflictError) as error:
        raise HTTPException(409, str(error)) from None
