"""A bare Starlette SSE endpoint over LangGraph. It stores nothing, and cannot be rejoined."""

import json
from typing import TypedDict

import uvicorn
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route


class Reply(TypedDict):
    tokens: int


async def rush(state: Reply):
    write = get_stream_writer()
    for number in range(state["tokens"]):
        write({"message_id": "reply", "text": f"w{number} "})


graph = StateGraph(Reply).add_node(rush).add_edge(START, "rush").compile()


async def stream(request):
    async def events():
        async for part in graph.astream(request.path_params, stream_mode="custom"):
            yield f"data: {json.dumps(part, separators=(',', ':'))}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


if __name__ == "__main__":
    app = Starlette(routes=[Route("/{tokens:int}", stream)])
    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False)
