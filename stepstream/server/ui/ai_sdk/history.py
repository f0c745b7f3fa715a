"""A stored thread as the AI SDK's messages, in the form that its streams would have built."""

from collections.abc import Iterator, Sequence
from typing import Any

from stepstream.control import Interrupt
from stepstream.llm import Message, ToolCall
from stepstream.server.ui.ai_sdk.content import parts_of
from stepstream.server.ui.ai_sdk.parts import parsed, question_part, reply_id, turn_metadata
from stepstream.server.ui.wire import call_to_approve, call_to_make

Json = dict[str, Any]


def ui_messages(conversation: Sequence[Message], interrupts: Sequence[Interrupt]) -> list[Json]:
    """Each of the user's messages, and after it one message for all that answered it."""
    turns = [_Reply("start")]
    for message in conversation:
        if message.role == "user":
            turns.append(_Reply(message.id, message))
        else:
            turns[-1].add(message)
    for interrupt in interrupts:
        turns[-1].ask(interrupt)
    return [message for turn in turns for message in turn.messages()]


class _Reply:
    """The one message of the assistant's that follows `prompt`."""

    def __init__(self, name: str, prompt: Message | None = None) -> None:
        self._id, self._prompt = reply_id(name), prompt
        self._replies: list[Message] = []
        self._parts: list[Json] = []
        self._open_calls: dict[str | None, Json] = {}

    def messages(self) -> Iterator[Json]:
        if self._prompt is not None:
            yield {"id": self._prompt.id, "role": "user", "parts": parts_of(self._prompt)}
        if self._parts:
            metadata = turn_metadata(self._replies)
            yield {"id": self._id, "role": "assistant", "parts": self._parts, "metadata": metadata}

    def add(self, message: Message) -> None:
        if message.role == "assistant":
            self._add_step(message)
        elif message.role == "tool" and message.tool_call_id in self._open_calls:
            self._open_calls.pop(message.tool_call_id).update(_outcome(message))

    def _add_step(self, reply: Message) -> None:
        self._replies.append(reply)
        self._parts.append({"type": "step-start"})
        about = {"stepstream": {"messageId": reply.id}}
        for kind, text in (("reasoning", reply.reasoning), ("text", reply.content)):
            if text:
                part = {"type": kind, "text": text, "state": "done", "providerMetadata": about}
                self._parts.append(part)
        for call in reply.tool_calls:
            self._add_call(call)["callProviderMetadata"] = about

    def _add_call(self, call: ToolCall) -> Json:
        part = self._open_calls[call.id] = {
            "type": f"tool-{call.name}",
            "toolCallId": call.id,
            "state": "input-available",
            "input": parsed(call.arguments),
            "providerExecuted": True,
        }
        self._parts.append(part)
        return part

    def ask(self, interrupt: Interrupt) -> None:
        for_client = call_to_make(interrupt)
        call = for_client or call_to_approve(interrupt)
        if call is None:
            self._parts.append(question_part(interrupt))
            return
        part = self._open_calls.get(call.id) or self._add_call(call)  # it may be a subgraph's
        if for_client is None:
            part.update(state="approval-requested", approval={"id": interrupt.id})
        else:
            part["providerExecuted"] = False


def _outcome(result: Message) -> Json:
    if result.finish_reason == "denied":
        return {"state": "output-denied", "approval": {"id": result.id, "approved": False}}
    if result.is_error:
        return {"state": "output-error", "errorText": result.content}
    return {"state": "output-available", "output": parsed(result.content)}
