"""The least that reading a thread, or a stored run, could cost over HTTP: STORE.

One bare Starlette route gives a row of SQLite as it is stored. Another commits one row for a run's
input and one for each step, and sends an event after each step. They check and build nothing. The
statements run in another thread, since a store may be slow or locked. The loop waits on the spot.
"""

import sqlite3
import sys
import threading
from queue import SimpleQueue

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

asked, found = SimpleQueue(), SimpleQueue()


def serve_queries():
    database = sqlite3.connect(sys.argv[1], isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log (body TEXT);"
        "CREATE TABLE threads (id TEXT PRIMARY KEY, body TEXT);"
        """INSERT INTO threads VALUES ('one', '{"count":3}')"""
    )
    while statement := asked.get():
        found.put(database.execute(*statement).fetchall())


def execute(statement, *parameters):
    asked.put((statement, parameters))
    return found.get()


async def read(request):
    [(body,)] = execute("SELECT body FROM threads WHERE id = ?", request.path_params["id"])
    return Response(body, media_type="application/json")


async def run(request):
    body = await request.json()
    execute("INSERT INTO log VALUES (?)", body["thread"])

    async def events():
        for count in range(1, body["input"]["steps"] + 1):
            part = f'{{"data":{{"step":{{"count":{count}}}}}}}'
            execute("INSERT INTO log VALUES (?)", part)
            yield f"data: {part}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


if __name__ == "__main__":
    threading.Thread(target=serve_queries, daemon=True).start()
    routes = [Route("/threads/{id}", read), Route("/graphs/graph/runs", run, methods=["POST"])]
    app = Starlette(routes=routes)
    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False)
