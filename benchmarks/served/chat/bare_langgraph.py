"""The least that a hosted run could cost: LangGraph's own work, and the socket, in plain ASGI.

Its checkpoints are made and serialized, but stay in memory. There is no database and no journal.
"""

import json

import uvicorn
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.served.chat.on_langgraph import chat

graph = chat.builder.compile(checkpointer=InMemorySaver())


async def app(scope, receive, send):
    body = json.loads((await receive())["body"])
    config = {"configurable": {"thread_id": body["thread"]}}
    await send({"type": "http.response.start", "status": 200})
    async for chunk, _ in graph.astream(body["input"], config, stream_mode="messages"):
        event = b'data: {"data":{"text":"%b"}}\n\n' % chunk.content.encode()
        await send({"type": "http.response.body", "body": event, "more_body": True})
    await send({"type": "http.response.body"})


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False, lifespan="off")
