from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from shop.graph import GREETED


@asynccontextmanager
async def lifespan(app):
    yield {"sign": "open"}


app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-shop"] = "stamped"
    return response


@app.get("/sign")
def sign(request: Request):
    return {"sign": request.state.sign, "greeted": GREETED}
