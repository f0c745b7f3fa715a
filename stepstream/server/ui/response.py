"""For a web app of the user's own: reads a chat UI's request, and sends a stream as a response."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack
from typing import Any, Literal

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from stepstream import Stream, to_json
from stepstream.concurrency import off_loop_if
from stepstream.engine import check_choice
from stepstream.errors import GraphError, UpdateError
from stepstream.llm import new_id
from stepstream.runs import Event, InputError
from stepstream.server.http.event_stream import KEEP_ALIVE_SECONDS, EventStream, frames_of
from stepstream.server.http.problems import log, redacted, response_to
from stepstream.server.http.request_bodies import body_of, has_large_body
from stepstream.server.routes.offers import ClientPolicy
from stepstream.server.ui.ag_ui.events import AgUiTranslator
from stepstream.server.ui.ag_ui.request import AgUiTurn, RunAgentInput
from stepstream.server.ui.ai_sdk.events import AiSdkTranslator
from stepstream.server.ui.ai_sdk.request import AiSdkTurn, ChatRequest, sdk_version
from stepstream.server.ui.translator import Translator
from stepstream.server.ui.turn import Turn

Format = Literal["sse", "ag-ui", "ai-sdk"]


async def read_turn(
    request: Request,
    protocol: Literal["ag-ui", "ai-sdk"],
    *,
    client_tools: bool = True,
    client_context: bool = True,
) -> Turn:
    """Read a chat UI's request, in a Starlette or FastAPI route of your own.

    Args:
        request: The POST that the UI sent. Its body must not have been streamed yet.
        protocol: The protocol that the UI speaks.
        client_tools: Whether the model is offered the tools that a chat UI declares.
        client_context: Whether the model is shown the context that a chat UI sends.

    Returns:
        What the UI asks for.

    Raises:
        HTTPException: The body is wrong (400, 422), too large (413) or too slow (408), or too
            many of the client's bodies are under way (429).
        GraphError: There is no such protocol.

    Example:
        ```python
        async def chat(request):
            turn = await read_turn(request, "ai-sdk")
            return StreamResponse(await turn.stream(app), turn)
        ```
    """
    check_choice("protocol", protocol, ("ag-ui", "ai-sdk"))
    policy = ClientPolicy(client_tools, client_context)
    if protocol == "ag-ui":
        async with body_of(request, RunAgentInput) as given:
            return await off_loop_if(has_large_body(request), AgUiTurn, given, policy)
    version = sdk_version(request)
    async with body_of(request, ChatRequest) as body:
        return await off_loop_if(has_large_body(request), AiSdkTurn, body, policy, version)


class StreamResponse(EventStream):
    """A Starlette response that runs a stream, and sends its parts as server-sent events.

    If the client leaves, the run is stopped, and with a `Turn` its thread keeps the text that
    was sent. A run that cannot start gets an error status.

    Args:
        stream: What `app.stream` or `await turn.stream` gave. It must not have been started.
        format: "sse" for a part's JSON in each event, "ag-ui" or "ai-sdk" for those protocols, or
            the `Turn` that the run answers. Pass the turn whenever there is one.
        show_errors: Whether the client is sent the text of an exception. It is logged either way.
        headers: More headers for the response.
        keep_alive: Seconds between keep-alive comments.

    Raises:
        GraphError: `stream` is not a stream, or there is no such format.

    Example:
        ```python
        async def ask(request):
            question = {"messages": request.query_params["q"]}
            return StreamResponse(app.stream(question, modes="messages"))
        ```
    """

    def __init__(
        self,
        stream: Stream[Any],
        format: Format | Turn = "sse",
        *,
        show_errors: bool = False,
        headers: Mapping[str, str] | None = None,
        keep_alive: float = KEEP_ALIVE_SECONDS,
    ) -> None:
        if not isinstance(stream, Stream):
            raise GraphError("StreamResponse takes what app.stream or `await turn.stream` gives.")
        self._parts, self._shows_errors = stream, show_errors
        self._turn = format if isinstance(format, Turn) else None
        translator = _translator(format, stream.thread, show_errors)
        if translator is None:
            super().__init__(self._plain(), headers, keep_alive=keep_alive)
        else:
            super().__init__(
                self._translated(translator),
                {**translator.headers, **(headers or {})},
                keep_alive=keep_alive,
                if_cut=translator.cut("The run was stopped."),
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(self._parts)
            except Exception as error:
                cause = InputError(str(error)) if isinstance(error, UpdateError) else error
                await response_to(cause, self._shows_errors)(scope, receive, send)
                return
            # A background task can be long, and the run must not go on beside it.
            background, self.background = self.background, None
            await super().__call__(scope, receive, send)
        if background is not None:
            await background()

    async def _next(self) -> Event | None:
        part = await anext(self._parts, None)
        if part is None:
            return None
        if self._turn is not None:
            self._turn.note_sent(part)
        if part.type == "error":
            try:
                await anext(self._parts, None)
            except Exception:
                log.exception("A run failed")
        event = Event(part.seq, part.type, to_json(part))
        return event if self._shows_errors else redacted(event)

    async def _plain(self) -> AsyncIterator[bytes]:
        while event := await self._next():
            yield frames_of([event])
            if event.type == "error":
                return

    async def _translated(self, translator: Translator) -> AsyncIterator[bytes]:
        yield translator.frames(translator.start())
        while not translator.has_ended and (event := await self._next()):
            yield translator.frames(translator.feed(event.json))
        yield translator.frames(translator.end()) + translator.last_frame


def _translator(format: Format | Turn, thread: str | None, shows_errors: bool) -> Translator | None:
    if isinstance(format, Turn):
        return format.translator(None, shows_errors)
    check_choice("format", format, ("sse", "ag-ui", "ai-sdk"))
    if format == "ag-ui":
        return AgUiTranslator(thread or new_id(), new_id(), shows_errors=shows_errors)
    return AiSdkTranslator(None, shows_errors=shows_errors) if format == "ai-sdk" else None
