"""Writes the chunks of a LangChain model's reply to our `Reply`."""

from collections.abc import Hashable

from langchain_core.messages import BaseMessage

from stepstream.llm.chat import Request
from stepstream.llm.langchain import replies
from stepstream.llm.reply import Reply


def output_tool(request: Request) -> str:
    """The name of the tool whose arguments are the output, if any. No real tool has that name."""
    name, taken = request.output.name if request.output else "", {t.name for t in request.tools}
    while name in taken:
        name = f"_{name}"[:64]
    return name


class Feeder:
    """Writes LangChain's chunks to a `Reply`. Under `output`, its tool's arguments are the text."""

    def __init__(self, reply: Reply, request: Request) -> None:
        self._reply = reply
        self._output_tool = output_tool(request)
        self._has_tools = bool(request.tools)
        self._names: dict[Hashable, str] = {}
        self._output_slots: list[Hashable] = []

    async def feed(self, chunk: BaseMessage) -> None:
        reply = self._reply
        for delta in replies.deltas_of(chunk):
            if delta.kind == "reasoning":
                await reply.reasoning(delta.text)
            elif delta.kind == "text":
                if not self._output_tool:
                    await reply.text(delta.text)
            elif not self._is_output(delta):
                await reply.tool_call(delta.slot, delta.text, id=delta.id, name=delta.name)
            elif delta.slot == self._output_slots[0]:  # a second answer would spoil the JSON
                await reply.text(delta.text)

    def _is_output(self, delta: replies.Delta) -> bool:
        if not self._output_tool:
            return False
        if delta.name:
            self._names[delta.slot] = delta.name
        if self._has_tools and self._names.get(delta.slot) != self._output_tool:
            return False
        self._output_slots = self._output_slots or [delta.slot]
        return True
