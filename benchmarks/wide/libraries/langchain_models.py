"""Chat models for LangGraph that do no work. LangChain's own fakes would hop to a thread."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult


class Scripted(BaseChatModel):
    replies: Any = None

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=next(self.replies))])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages)


class Speaker(Scripted):
    words: list[str]

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        for word in self.words:
            yield ChatGenerationChunk(message=AIMessageChunk(word))
