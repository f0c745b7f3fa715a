"""The routes of the protocol that this server does not serve. Each is a 501 that names it."""

from collections.abc import Sequence
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from stepstream.langgraph.protocol.requests import not_served
from stepstream.server import HttpEndpoint

_LEFT_OUT = {
    "changing assistants, of which each graph has one": (
        "POST /assistants",
        "PATCH /assistants/{assistant}",
        "DELETE /assistants/{assistant}",
        "POST /assistants/{assistant}/latest",
        "POST /assistants/{assistant}/versions",
    ),
    "the protocol of commands and events. Use the classic one, as `runs.stream` does": (
        "POST /threads/{thread}/commands",
        "POST /threads/{thread}/stream/events",
    ),
    "following a whole thread. Join each of its runs": ("GET /threads/{thread}/stream",),
    "changing a checkpoint's metadata": ("PATCH /threads/{thread}/state",),
    "MCP": ("POST /mcp",),
    "A2A": ("POST /a2a/{assistant}",),
    "generative UI components": ("POST /ui/{assistant}",),
}


def added_to(served: Sequence[HttpEndpoint]) -> list[HttpEndpoint]:
    """`served`, and after them an endpoint for each route that is left out."""
    refusals = []
    for what, routes in _LEFT_OUT.items():
        for method, path in map(str.split, routes):
            refusals.append(
                HttpEndpoint(method, path, partial(_refuse, what), None, False, None, None)
            )
    return [*served, *refusals]


async def _refuse(what: str, _: object, __: Request) -> Response:
    raise not_served(what)
