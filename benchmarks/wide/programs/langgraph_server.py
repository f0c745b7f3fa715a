"""Bare Starlette endpoints over LangGraph: STORE.

They store each step, as `stepstream serve` does. They keep no journal of runs, so a stream cannot
be rejoined.
"""

import json
import sys
from contextlib import asynccontextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from benchmarks.wide.programs.langgraph_script import builder, durable, open_saver


@asynccontextmanager
async def lifespan(app):
    async with open_saver(sys.argv[1]) as saver:
        yield {"graph": builder.compile(saver)}


async def run(request):
    body = await request.json()

    async def events():
        async for part in request.state.graph.astream(body["input"], **durable(body["thread"])):
            yield f"data: {json.dumps({'data': part})}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


async def read(request):
    snapshot = await request.state.graph.aget_state(durable(request.path_params["id"])["config"])
    return JSONResponse({"state": snapshot.values, "next": snapshot.next})


if __name__ == "__main__":
    routes = [Route("/graphs/graph/runs", run, methods=["POST"]), Route("/threads/{id}", read)]
    app = Starlette(routes=routes, lifespan=lifespan)
    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False)
