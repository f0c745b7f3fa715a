"""The support chat: its page, and the agent behind it.

    uvicorn examples.support_chat.service:app

It runs on a scripted model unless MODEL names a real one. Chats are kept in support_chat.db.
"""

import os
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from stepstream import Retry, to_json
from stepstream.llm import ChatModel, Model
from stepstream.server import create_app

from .graph import ORDERS, support_agent
from .scripted import ScriptedModel


def chosen_model() -> ChatModel:
    name = os.environ.get("MODEL")
    return Model(name, api_base=os.environ.get("API_BASE")) if name else ScriptedModel()


async def list_orders(request: Request) -> Response:
    return Response(to_json(list(ORDERS.values())), media_type="application/json")


graph = support_agent(chosen_model()).compile(retry=Retry(), max_steps=20)
api = create_app({"support": graph}, store="support_chat.db")
app = Starlette(
    routes=[
        Route("/orders", list_orders),
        Mount("/api", api),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True)),
    ],
    lifespan=api.lifespan,
)
