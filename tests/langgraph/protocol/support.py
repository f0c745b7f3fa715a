import anyio

from tests.langgraph.protocol import graphs


def said(text, **fields):
    return {"messages": [{"type": "human", "content": text, **fields}]}


def texts(values):
    return [message["content"] for message in values["messages"]]


async def events(stream):
    return [part async for part in stream]


def data_of(parts, event):
    return [part.data for part in parts if part.event == event]


async def until(condition):
    with anyio.fail_after(30):
        while not await condition():
            await anyio.sleep(0.005)


async def until_held(thread, times=1):
    async def is_held():
        return graphs.held_on[thread] >= times

    await until(is_held)


async def status_of(awaitable):
    """The HTTP status and the message with which a call of the SDK is refused."""
    try:
        await awaitable
    except Exception as error:
        return error.response.status_code, error.response.json()["message"]
    raise AssertionError("It was not refused.")
