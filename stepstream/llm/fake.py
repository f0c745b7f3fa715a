"""`FakeModel`: a model that plays a script, for tests."""

import inspect
import re
from collections import deque
from collections.abc import Iterable, Sequence
from operator import is_
from typing import Any

from stepstream.errors import StepstreamError
from stepstream.llm.chat import ChatModel, Request
from stepstream.llm.messages import Message, ToolCall, Usage
from stepstream.llm.reply import Reply
from stepstream.llm.tokens.prices import Pricing
from stepstream.llm.tools.results import as_text

_WORD = re.compile(r"\s*\S+|\s+")


class FakeModel(ChatModel):
    """A model for tests, which gives scripted replies and streams them as a real model would.

    Text streams a word at a time, and each word counts as one token.

    Args:
        replies: One reply for each call, in order. A reply is text, a `FakeModel.call`, a
            `Message`, a value for `output=`, an exception to raise, or a function of the
            `Request`, plain or async, that gives a reply. A list of these is played as one reply.
        name: The model's name in errors and traces. It has a price only if `set_price` gives one.
        fallback: The models to try in turn if this one raises a `ModelError`.

    Attributes:
        replies: What is left of the script.
        requests: Each `Request` that the model has been given.

    Raises:
        TypeError: `replies` is one reply, and not a list of them.

    Example:
        ```python
        model = FakeModel([FakeModel.call("weather", city="Oslo"), "It is sunny."])
        app = agent(model, [weather]).compile()
        ```
    """

    def __init__(
        self, replies: Iterable[Any], *, name: str = "fake", fallback: Iterable[ChatModel] = ()
    ) -> None:
        if isinstance(replies, str | dict) or not isinstance(replies, Iterable):
            raise TypeError("FakeModel takes a list of replies, such as FakeModel(['Hello.']).")
        self.name, self.fallback = name, tuple(fallback)
        self.replies = deque(replies)
        self.requests: list[Request] = []
        self._counted: tuple[Sequence[Message], int] = ((), 0)

    @staticmethod
    def call(tool: str, /, **arguments: Any) -> ToolCall:
        """Make a tool call for a script.

        Args:
            tool: The tool's name.
            **arguments: Its arguments, which are written as JSON.

        Returns:
            The call. It gets a new id each time that it is played.
        """
        return ToolCall("", tool, as_text(arguments))

    async def generate(self, request: Request, reply: Reply) -> None:
        """Play the next reply of the script.

        Args:
            request: The call, which is added to `requests`.
            reply: Where the reply is written.

        Raises:
            StepstreamError: The script has no reply left.
        """
        self.requests.append(request)
        if not self.replies:
            raise StepstreamError(
                f"FakeModel {self.name!r} has no reply left for call {len(self.requests)}, whose "
                f"last message is {request.messages[-1].content[:80]!r}. Add one to its script."
            )
        await _play(self.replies.popleft(), request, reply)
        played = reply.message()
        reply.finish_reason = reply.finish_reason or ("tool_calls" if played.tool_calls else "stop")
        reply.usage = reply.usage or Usage(self._words_in(request.messages), _words(played))

    def _pricing(self, request: Request) -> Pricing:
        return Pricing(self.name, is_listed=False)

    def _words_in(self, messages: Sequence[Message]) -> int:
        """A conversation that has only grown is not counted again from its start."""
        before, words = self._counted
        if len(messages) < len(before) or not all(map(is_, before, messages)):
            before, words = (), 0
        words += sum(map(_words, messages[len(before) :]))
        self._counted = (tuple(messages), words)
        return words


async def _play(step: Any, request: Request, reply: Reply) -> None:
    if isinstance(step, BaseException):
        raise step
    if callable(step):
        given = step(request)
        if inspect.isawaitable(given):
            given = await given
        if given is not None:
            await _play(given, request, reply)
    elif isinstance(step, ToolCall):
        await _play_call(step, reply)
    elif isinstance(step, Message):
        await _play_message(step, reply)
    elif isinstance(step, list) and not _is_output(step, request):
        for part in step:
            await _play(part, request, reply)
    else:
        for word in _WORD.findall(as_text(step)):
            await reply.text(word)


async def _play_call(call: ToolCall, reply: Reply) -> None:
    index = object()  # any value that no earlier call has
    await reply.tool_call(index, call.arguments, id=call.id, name=call.name)


async def _play_message(message: Message, reply: Reply) -> None:
    for word in _WORD.findall(message.reasoning):
        await reply.reasoning(word)
    for word in _WORD.findall(message.content):
        await reply.text(word)
    for call in message.tool_calls:
        await _play_call(call, reply)
    reply.finish_reason, reply.usage = message.finish_reason, message.usage
    reply.provider_data = message.provider_data


def _is_output(steps: list[Any], request: Request) -> bool:
    """Whether a list is the value that `output=` asks for, and not the steps of a reply."""
    acts = any(callable(step) or isinstance(step, BaseException | ToolCall) for step in steps)
    return request.output is not None and not acts


def _words(message: Message) -> int:
    texts = (message.content, message.reasoning, *(call.arguments for call in message.tool_calls))
    return sum(len(text.split()) for text in texts)
