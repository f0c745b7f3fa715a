"""A chat model that streams a script, for agents that LangChain builds."""

import json
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk


class Scripted(BaseChatModel):
    """`reply` is given the messages. It gives words, or a list of (tool, arguments) to call."""

    reply: Callable

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **_):
        said = self.reply(messages)
        if isinstance(said, list):
            calls = [
                {"name": name, "args": json.dumps(args), "id": f"c{len(messages)}-{i}", "index": i}
                for i, (name, args) in enumerate(said)
            ]
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls))
            return
        for word in said.split("|") if isinstance(said, str) else said:
            yield ChatGenerationChunk(message=AIMessageChunk(word))
