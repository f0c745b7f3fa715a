"""Keeps a thread's conversation in step with what a person has seen and done.

A stopped run stores the text that it had shown, and a run that continues takes that back, since its
tasks stream it anew. A chat UI's new turn first removes what an edit replaces, and closes the calls
that are still open. Each of these is part of one of the run's own commits.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from msgspec import structs

from stepstream import MessagesPart, Overwrite
from stepstream.engine import GraphDescription
from stepstream.llm import OUTPUT_TAG, AddMessages, Message, Remove, Transcript, mended, to_message
from stepstream.runs.rows import CONVERSATION, Revision

Write = Callable[[Mapping[str, Any]], Awaitable[None]]


def has_conversation(graph: GraphDescription) -> bool:
    """Whether the graph's state has the field `messages`, of our messages or LangChain's."""
    return isinstance(graph.reducers.get(CONVERSATION), AddMessages)


class ShownText:
    """The text that the root graph's latest step has streamed, at any depth."""

    def __init__(self) -> None:
        self._begin(0)

    def _begin(self, step: int) -> None:
        self._step, self._transcript = step, Transcript()
        self._root_tasks: dict[str, str | None] = {}
        """The task of each message that was streamed in the root graph itself."""
        self._finished: set[str | None] = set()

    def add(self, part: MessagesPart) -> None:
        """Take the stream's next piece of a message."""
        step = int((part.task or "0").partition(":")[0])  # every task's id begins with the root's
        if step > self._step:
            self._begin(step)
        if step == self._step and OUTPUT_TAG not in part.data.tags:
            self._transcript.add(part.data)
            if not part.namespace:
                self._root_tasks[part.data.message_id] = part.task

    def settle(self, task: str | None) -> None:
        """Note that a task has its result. If it is the root's, that is stored, and is kept."""
        self._finished.add(task)

    def unstored(self, step: int) -> list[Message]:
        """What the thread would lose if `step` were dropped. Calls that were shown are left out."""
        return [
            structs.replace(message, tool_calls=(), finish_reason="incomplete")
            for message in (self._transcript.messages if step == self._step else ())
            if message.content and self._root_tasks.get(message.id, "") not in self._finished
        ]


class ConversationEditor:
    """The `StateEditor` for one run of a graph that has a conversation.

    Attributes:
        shown: What its reader has been shown. Whoever reads the stream must keep this up to date.
        kept: The ids of the messages that were stored when the run was stopped.
    """

    def __init__(self, graph: GraphDescription, revision: Revision | None) -> None:
        self._graph, self._revision = graph, revision
        self.shown = ShownText()
        self.kept: set[str] = set()

    def before_input(self, values: Mapping[str, Any]) -> dict[str, Any]:
        revision = self._revision
        if revision is None:
            return {}
        defaults = self._graph.defaults() if revision.reset else {}
        update: dict[str, Any] = {
            n: Overwrite(defaults[n]) for n in revision.reset if n in defaults
        }
        messages = values.get(CONVERSATION, [])
        kept = list(takewhile(lambda message: message.id != revision.replaces, messages))
        write: list[Message | Remove] = [Remove(message.id) for message in messages[len(kept) :]]
        write += _missing_results(kept, [to_message(result) for result in revision.results])
        return update | {CONVERSATION: write} if write else update

    def before_continuing(self, values: Mapping[str, Any]) -> dict[str, Any]:
        latest = map(to_message, reversed(values.get(CONVERSATION, [])))
        stopped = [Remove(m.id) for m in takewhile(lambda m: m.is_incomplete, latest)]
        return {CONVERSATION: stopped} if stopped else {}

    async def after_cancel(self, values: Mapping[str, Any], step: int, write: Write) -> None:
        messages = values.get(CONVERSATION, [])
        if _missing_results(messages, []):
            return  # what a tool's own agent says is no part of this conversation
        stored = {message.id for message in messages}
        texts = [message for message in self.shown.unstored(step) if message.id not in stored]
        if texts:
            await write({CONVERSATION: texts})
            self.kept = {message.id for message in texts}


def _missing_results(messages: Sequence[Any], given: list[Message]) -> list[Message]:
    """A result for each open call of the latest reply: one of those `given`, or a cancellation."""
    tail: list[Message] = []
    for message in map(to_message, reversed(messages)):
        tail.append(message)
        if message.role != "tool":
            break
    answered = {message.tool_call_id for message in tail}
    names = {call.id: call.name for message in tail for call in message.tool_calls}
    results = [
        structs.replace(result, name=names[result.tool_call_id])
        for result in given
        if result.tool_call_id in names and result.tool_call_id not in answered
    ]
    whole, _ = mended([*reversed(tail), *results])
    return [message for message in whole if message.tool_call_id not in answered]
