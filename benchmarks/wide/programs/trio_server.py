"""The server under trio, which takes hypercorn in place of uvicorn: STORE."""

import sys

import trio
from hypercorn.config import Config
from hypercorn.trio import serve

from benchmarks.wide.programs.counter import graph
from stepstream.server import create_app

if __name__ == "__main__":
    config = Config.from_mapping(bind="127.0.0.1:0", keep_alive_max_requests=10**9)
    trio.run(serve, create_app({"graph": graph}, store=sys.argv[1]), config)
