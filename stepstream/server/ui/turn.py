"""What one request of a chat UI asks of a thread.

A client sends its whole conversation and state each time, but the thread is the record. So only
what is new is taken: the user's latest messages, answers, and the fields that the client changed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Annotated, Any, Unpack

from msgspec import Meta, Struct, json, structs, to_builtins
from starlette.exceptions import HTTPException

from stepstream import CompiledGraph, Overwrite, Result, Stream, to_json
from stepstream.concurrency import off_loop
from stepstream.control import END, Interrupt
from stepstream.engine import GraphDescription, RunOptions, describe
from stepstream.errors import ResumeError, ThreadConflictError
from stepstream.llm import AddMessages, Client, ClientResult, Message
from stepstream.runs import Given, InputError
from stepstream.server.routes.api import as_input_error, check_writable
from stepstream.server.ui.translator import UI_MODES, Translator
from stepstream.server.ui.wire import CONVERSATION, call_to_make

Id = Annotated[str, Meta(min_length=1, max_length=1000)]


class RunStart(Struct, frozen=True):
    """How a run is to start. With neither `input` nor `resume`, it continues its thread."""

    input: dict[str, Any] | None = None
    resume: dict[str, Any] | None = None
    rewind: dict[str, Any] | None = None
    """An update to make first, which also drops the thread's pending tasks and questions."""

    async def prepare(self, app: CompiledGraph[Any], thread: str) -> None:
        if self.rewind is not None:
            await app.update_state(thread, self.rewind, goto=END)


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

    async def stream(self, app: CompiledGraph[Any], **options: Unpack[RunOptions]) -> Stream[Any]:
        """Call `app.stream` on this turn's input.

        Args:
            app: The graph to run.
            **options: The options of `app.stream`. `modes` defaults to `UI_MODES`. With no
                `thread`, the client's history is the conversation, and no store is needed. With
                one, `abandon` defaults to true, so that a new message drops open questions.

        Returns:
            The stream, not yet started. Pass it to `StreamResponse`, with this turn.

        Raises:
            HTTPException: 422 if the request does not fit the graph, or 409 if it does not fit
                the thread's condition.
        """
        options.setdefault("modes", UI_MODES)
        thread = options.get("thread")
        if thread is not None:
            options.setdefault("abandon", True)
            options.setdefault("client", self.client)
        elif self.client is not None:  # only a thread can wait for the result of a client's tool
            options.setdefault("client", Client(context=self.client.context))
        return app.stream(await self.input_for(app, thread), **options)

    async def input_for(self, app: CompiledGraph[Any], thread: str | None = None) -> Any:
        """Work out the input of the run that answers this turn.

        For an edit or a regeneration, this first removes from the thread what is to be replaced.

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
            found = None if thread is None else await app.get_state(thread)
            start = await self.run_start(describe(app), found)
            if thread is not None:
                await start.prepare(app, thread)
        return Given(start.input, start.resume).for_engine()

    async def run_start(self, graph: GraphDescription, found: Result[Any] | None) -> RunStart:
        """Decide how the run is to start. This changes nothing.

        Args:
            graph: The description of the graph that is to run.
            found: Where the thread stands, or None if there is no thread.

        Returns:
            The run's input or answers, and any update to make before it.

        Raises:
            InputError: The request does not fit the graph.
            ResumeError: The request answers a question that is not open.
        """
        return await off_loop(self._run_start, graph, found)  # it reads all of both conversations

    def _run_start(self, graph: GraphDescription, found: Result[Any] | None) -> RunStart:
        found = None if found is None or found.status == "new" else found
        check_writable(graph, self._input, "input")
        stored = graph.values_of(found.state) if found else {}
        is_chat = _takes_messages(graph)
        conversation = stored.get(CONVERSATION, []) if is_chat else []
        has_new_message = (
            is_chat and bool(self.said) and self.said[-1].id not in _places(conversation)
        )
        interrupts = found.interrupts if found else ()
        results = {} if self.said else self._results_for(interrupts, conversation)
        answer = self._answer(interrupts, has_new_message, results)
        if answer is None:
            return self._ask(graph, found, stored)
        if has_new_message:
            raise InputError("The request has answers and a new message. Send the answers first.")
        return answer

    def _results_for(
        self, interrupts: Sequence[Interrupt], stored: Sequence[Any]
    ) -> dict[str, Any]:
        """The client's results for the open calls of its own tools, as answers by interrupt id."""
        earlier = self.messages[: len(self.messages) - len(self.said)]
        answered = next((m.id for m in reversed(earlier) if m.role == "user"), None)
        # Some providers reuse the ids of calls, so a result from an earlier turn must not count.
        if answered in [message.id for message in stored if _is_users(message)][:-1]:
            return {}
        calls = {interrupt.id: call_to_make(interrupt) for interrupt in interrupts}
        return {
            id: to_builtins(self._results[call.id])
            for id, call in calls.items()
            if call is not None and call.id in self._results
        }

    def _ask(
        self, graph: GraphDescription, found: Result[Any] | None, stored: dict[str, Any]
    ) -> RunStart:
        """The start of a run for a request that answers no question."""
        update, rewind = self._changes(graph, found, stored) | self._input, None
        is_chat = _takes_messages(graph)
        if is_chat and self.said and CONVERSATION in update:
            raise InputError(f"`input` has {CONVERSATION!r} too. Send each message in one place.")
        history = _history(self.messages) if is_chat and found is None else []
        if history:
            update.setdefault(CONVERSATION, history)
        elif is_chat and self.said:
            update[CONVERSATION], rewind = self._new_messages(stored.get(CONVERSATION, []))
        elif self.said and not (self._input or self._state):
            raise InputError(
                "This graph takes no `messages`. Send its fields as `input`, or give its state "
                "the field `messages: Messages`."
            )
        if found and not update and (is_chat or found.status != "completed"):
            return RunStart()
        with as_input_error():
            graph.check_input(update, found.state if found else None)
        return RunStart(update, rewind=rewind)

    def _new_messages(self, stored: Sequence[Any]) -> tuple[list[Message], dict[str, Any] | None]:
        """The messages to write. If the last is stored already, the client went back to it."""
        places = _places(stored)
        last = self.said[-1]
        if last.id in places:
            if not _is_users(stored[places[last.id]]):
                raise InputError(f"Message {last.id!r} is not the user's, so it cannot be edited.")
            return [last], {CONVERSATION: Overwrite(list(stored[: places[last.id] + 1]))}
        return list(takewhile(lambda m: m.id not in places, reversed(self.said)))[::-1], None

    def _changes(
        self, graph: GraphDescription, found: Result[Any] | None, stored: dict[str, Any]
    ) -> dict[str, Any]:
        """The client's state, less what merely comes back from the state that it was sent."""
        writable, reducers, keys = graph.writable, graph.reducers, graph.json_keys
        names = {name: name for name in keys} | {key: name for name, key in keys.items()}
        defaults = {keys[name]: value for name, value in graph.defaults().items()}
        held = json.decode(to_json(found.state if found and stored else defaults))
        changes = {}
        for key, value in self._state.items():
            name = names.get(key)
            if name is None:  # it is the page's own
                continue
            # A reducer would add the whole value to itself.
            is_folded = name in reducers and (stored or name == CONVERSATION)
            if name in writable and not is_folded and (key not in held or held[key] != value):
                changes[name] = value
        return changes


def _places(messages: Sequence[Any]) -> dict[str, int]:
    return {message.id: place for place, message in enumerate(messages)}


def _is_users(message: Any) -> bool:
    """For our messages and for LangChain's."""
    return (getattr(message, "role", None) or message.type) in ("user", "human")


def _takes_messages(graph: GraphDescription) -> bool:
    reducer = graph.reducers.get(CONVERSATION)
    return isinstance(reducer, AddMessages) and CONVERSATION in graph.writable


def _history(messages: list[Message]) -> list[Message]:
    """A client's conversation up to its last prompt, with no call in it that is left to be made."""
    end = max((place + 1 for place, m in enumerate(messages) if m.role == "user"), default=0)
    calls = {call.id for message in messages[:end] for call in message.tool_calls}
    answered = {message.tool_call_id for message in messages[:end]}
    history = []
    for message in messages[:end]:
        made = tuple(call for call in message.tool_calls if call.id in answered)
        if message.role == "assistant" and (message.content or made):
            history.append(structs.replace(message, tool_calls=made))
        elif message.role == "user" or message.tool_call_id in calls:
            history.append(message)
    return history


@contextmanager
def _as_statuses() -> Iterator[None]:
    """For an app of the user's own, which knows Starlette's exception and not ours."""
    try:
        yield
    except InputError as error:
        raise HTTPException(422, str(error)) from None
    except (ResumeError, ThreadConflictError) as error:
        raise HTTPException(409, str(error)) from None
