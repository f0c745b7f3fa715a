"""What one request of a chat UI asks of a thread.

A client sends its whole conversation and state each time, but the thread is the record. So only
what is new is taken: the user's latest messages, answers, and the fields that the client changed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Annotated, Any, Unpack

from msgspec import Meta, Struct, json, structs
from starlette.exceptions import HTTPException

from stepstream.channels.reducers import Overwrite
from stepstream.concurrency.offload import off_loop
from stepstream.control import END, Interrupt
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.api.description import GraphDescription, describe
from stepstream.engine.api.options import RunOptions
from stepstream.engine.api.result import Result
from stepstream.engine.api.stream import Stream
from stepstream.errors import ResumeError, ThreadConflictError
from stepstream.llm.conversation import AddMessages
from stepstream.llm.messages import Message
from stepstream.modes.json import to_json
from stepstream.runs import InputError
from stepstream.runs.rows import Given
from stepstream.server.routes.api import as_input_error, check_writable
from stepstream.server.ui.translator import UI_MODES, Translator
from stepstream.server.ui.wire import CONVERSATION

Id = Annotated[str, Meta(min_length=1, max_length=1000)]


class Opening(Struct, frozen=True):
    """How a run is to start. With neither `input` nor `resume`, it continues its thread."""

    input: dict[str, Any] | None = None
    resume: dict[str, Any] | None = None
    rewind: dict[str, Any] | None = None
    """An update to make first, which also drops the thread's pending tasks and questions."""

    async def prepare(self, app: CompiledGraph[Any], thread: str) -> None:
        if self.rewind is not None:
            await app.update_state(thread, self.rewind, goto=END)


class Turn(ABC):
    """One request of a chat UI. `thread` is the id that the client gave its conversation."""

    def __init__(
        self, thread: str, messages: list[Message], input: dict[str, Any], state: dict[str, Any]
    ) -> None:
        self.thread, self.messages = thread, messages
        self.said = list(takewhile(lambda m: m.role == "user", reversed(messages)))[::-1]
        """The user's messages that nothing has answered yet."""
        self._input, self._state = input, state

    @abstractmethod
    def translator(self, run: str | None, shows_errors: bool) -> Translator:
        """What tells this client of the run."""

    @abstractmethod
    def _answer(self, interrupts: Sequence[Interrupt], has_news: bool) -> Opening | None:
        """What the client says to the thread's open questions, beside a new message or not."""

    @property
    def is_watching(self) -> bool:
        """Whether the client asks only to see the run that is under way, if there is one."""
        return False

    async def stream(self, app: CompiledGraph[Any], **options: Unpack[RunOptions]) -> Stream[Any]:
        """`app.stream` on this turn's input, by default in all of `UI_MODES`."""
        options.setdefault("modes", UI_MODES)
        if (thread := options.get("thread")) is not None:
            options.setdefault("abandon", True)
        return app.stream(await self.input_for(app, thread), **options)

    async def input_for(self, app: CompiledGraph[Any], thread: str | None = None) -> Any:
        """The input for a run of `app` on `thread`, or with none, on the client's own history.

        For an edit or a regeneration, this removes from the thread what is to be replaced.
        """
        with _as_statuses():
            found = None if thread is None else await app.get_state(thread)
            opening = await self.opening_on(describe(app), found)
            if thread is not None:
                await opening.prepare(app, thread)
        return Given(opening.input, opening.resume).for_engine()

    async def opening_on(self, graph: GraphDescription, found: Result[Any] | None) -> Opening:
        """What to do with the thread as it was `found`. It changes nothing, and may refuse."""
        return await off_loop(self._opening, graph, found)  # it reads all of both conversations

    def _opening(self, graph: GraphDescription, found: Result[Any] | None) -> Opening:
        found = None if found is None or found.status == "new" else found
        check_writable(graph, self._input, "input")
        stored = graph.values_of(found.state) if found else {}
        is_chat = _takes_messages(graph)
        conversation = stored.get(CONVERSATION, []) if is_chat else []
        has_news = is_chat and bool(self.said) and self.said[-1].id not in _places(conversation)
        if (answer := self._answer(found.interrupts if found else (), has_news)) is None:
            return self._ask(graph, found, stored)
        if has_news:
            raise InputError("The request has answers and a new message. Send the answers first.")
        return answer

    def _ask(
        self, graph: GraphDescription, found: Result[Any] | None, stored: dict[str, Any]
    ) -> Opening:
        update, rewind = self._changes(graph, stored) | self._input, None
        is_chat = _takes_messages(graph)
        if is_chat and self.said and CONVERSATION in update:
            raise InputError(f"`input` has {CONVERSATION!r} too. Send each message in one place.")
        if is_chat and found is None and (history := _history(self.messages)):
            update.setdefault(CONVERSATION, history)
        elif is_chat and self.said:
            update[CONVERSATION], rewind = self._news(stored.get(CONVERSATION, []))
        elif self.said and not (self._input or self._state):
            raise InputError(
                "This graph takes no `messages`. Send its fields as `input`, or give its state "
                "the field `messages: Messages`."
            )
        if found and not update and (is_chat or found.status != "completed"):
            return Opening()
        with as_input_error():
            graph.check_input(update)
        return Opening(update, rewind=rewind)

    def _news(self, stored: Sequence[Any]) -> tuple[list[Message], dict[str, Any] | None]:
        """The messages to write. If the last is stored already, the client went back to it."""
        places = _places(stored)
        if (last := self.said[-1]).id in places:
            if not _is_users(stored[places[last.id]]):
                raise InputError(f"Message {last.id!r} is not the user's, so it cannot be edited.")
            return [last], {CONVERSATION: Overwrite(list(stored[: places[last.id] + 1]))}
        return list(takewhile(lambda m: m.id not in places, reversed(self.said)))[::-1], None

    def _changes(self, graph: GraphDescription, stored: dict[str, Any]) -> dict[str, Any]:
        """The client's state, less what merely comes back from the state that it was sent."""
        fields, writable, reducers = graph.fields, graph.writable, graph.reducers
        held = json.decode(to_json(stored or graph.defaults()))
        changes = {}
        for name, value in self._state.items():
            if name not in fields:
                check_writable(graph, {name: value}, "state")
            # A reducer would add the whole value to itself.
            is_folded = name in reducers and (stored or name == CONVERSATION)
            if name in writable and not is_folded and (name not in held or held[name] != value):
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


def is_image_url(url: str) -> bool:
    return url.startswith(("http://", "https://", "data:image/"))


def unreadable(kind: str) -> HTTPException:
    text = f"A message holds text, and images as http(s) or data URLs. The last one has {kind!r}."
    return HTTPException(422, text)


@contextmanager
def _as_statuses() -> Iterator[None]:
    """For an app of the user's own, which knows Starlette's exception and not ours."""
    try:
        yield
    except InputError as error:
        raise HTTPException(422, str(error)) from None
    except (ResumeError, ThreadConflictError) as error:
        raise HTTPException(409, str(error)) from None
