"""The node that both servers run. Aegra's environment imports this too, and has no stepstream."""

import asyncio

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk


class PacedModel(BaseChatModel):
    """Answers the prompt "COUNT GAP" with that many tokens, that many seconds apart."""

    @property
    def _llm_type(self):
        return "paced"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        raise NotImplementedError("The server should have made this model stream.")

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        count, gap = messages[-1].content.split()
        for number in range(int(count)):
            await asyncio.sleep(float(gap))
            yield ChatGenerationChunk(message=AIMessageChunk(f"w{number} "))


model = PacedModel()


async def answer(state):
    return {"messages": [await model.ainvoke(state["messages"])]}
