"""The app mounted in another, on a web server: `uvicorn|hypercorn STORE --port PORT`."""

import signal
import socket
import sys

from stepstream.server import create_app
from tests.server import graphs


def on_uvicorn(api, listener):
    import uvicorn
    from fastapi import FastAPI

    outer = FastAPI(lifespan=api.lifespan)
    outer.mount("/api", api)
    uvicorn.Server(uvicorn.Config(outer, log_level="warning", ws="none")).run([listener])


def on_hypercorn(api, listener):
    import trio
    from hypercorn.config import Config
    from hypercorn.trio import serve
    from starlette.applications import Starlette
    from starlette.routing import Mount

    async def terminated():
        with trio.open_signal_receiver(signal.SIGTERM) as signals:
            await anext(signals)

    outer = Starlette(routes=[Mount("/api", api)], lifespan=api.lifespan)
    config = Config.from_mapping(bind=f"fd://{listener.detach()}", graceful_timeout=0.1)
    trio.run(lambda: serve(outer, config, shutdown_trigger=terminated))


if __name__ == "__main__":
    host, store, _, port = sys.argv[1:]
    listener = socket.create_server(("127.0.0.1", int(port)))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    {"uvicorn": on_uvicorn, "hypercorn": on_hypercorn}[host](
        create_app(graphs.ALL, store=store), listener
    )
