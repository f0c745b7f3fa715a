"""The least that reading a thread over HTTP could cost: STORE.

A bare Starlette route gives one row of SQLite as it is stored. It checks and builds nothing. The
query runs in another thread, since a store may be slow or locked, and the loop waits on the spot.
"""

import sqlite3
import sys
import threading
from queue import SimpleQueue

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

asked, found = SimpleQueue(), SimpleQueue()


def serve_queries():
    database = sqlite3.connect(sys.argv[1], isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode=WAL; CREATE TABLE threads (id TEXT PRIMARY KEY, body TEXT);"
        """INSERT INTO threads VALUES ('one', '{"count":3}')"""
    )
    while thread := asked.get():
        found.put(database.execute("SELECT body FROM threads WHERE id = ?", [thread]).fetchall())


async def read(request):
    asked.put(request.path_params["id"])
    [(body,)] = found.get()
    return Response(body, media_type="application/json")


if __name__ == "__main__":
    threading.Thread(target=serve_queries, daemon=True).start()
    app = Starlette(routes=[Route("/threads/{id}", read)])
    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False)
