from dataclasses import dataclass
from uuid import UUID

from langgraph_sdk import Auth

auth = Auth()


@dataclass
class Customer:
    identity: str
    permissions: list

    @property
    def name(self):
        return self.identity.title()


@auth.authenticate
async def authenticate(authorization, path_params):
    if not authorization or path_params.get("thread_id") == "closed":
        raise Auth.exceptions.HTTPException(401, "Who are you?")
    name = authorization.removeprefix("Bearer ")
    return Customer(name, [] if name == "guest" else ["order"])


@auth.on
async def own(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@auth.on.assistants
async def anybody(ctx, value):
    return True


@auth.on.threads.read
async def readers(ctx, value):
    assert isinstance(value["thread_id"], UUID), "That is no id."
    return {"readers": {"$contains": ctx.user.identity}}


@auth.on.threads.create
async def create(ctx, value):
    value["metadata"]["owner"] = ctx.user.identity
    value["metadata"].setdefault("readers", []).append(ctx.user.identity)


@auth.on.threads.search
async def search(ctx, value):
    value["metadata"]["owner"] = ctx.user.identity


@auth.on.threads.create_run
async def create_run(ctx, value):
    value["kwargs"]["config"]["configurable"]["plan"] = "free"
    return "order" in ctx.permissions and {"owner": ctx.user.identity}


@auth.on.store
async def scope(ctx, value):
    value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))
