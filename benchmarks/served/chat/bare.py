"""The least that a served token could cost: the model, and one write to a socket, in plain ASGI.

There is no graph, no callback and no store.
"""

import json

import uvicorn

from benchmarks.served.chat.model import model


async def app(scope, receive, send):
    body = json.loads((await receive())["body"])
    await send({"type": "http.response.start", "status": 200})
    async for chunk in model.astream(body["input"]["messages"]):
        event = b'data: {"data":{"text":"%b"}}\n\n' % chunk.content.encode()
        await send({"type": "http.response.body", "body": event, "more_body": True})
    await send({"type": "http.response.body"})


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False, lifespan="off")
