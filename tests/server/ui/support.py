"""Each protocol's request and reply, for tests that need no real client."""

import json

from tests.server.support import frames

PROTOCOLS = ("ag-ui", "ai-sdk")


def body(protocol, thread, *messages, input=None):
    """`messages` are (id, role, text)."""
    if protocol == "ag-ui":
        given = [{"id": id, "role": role, "content": text} for id, role, text in messages]
        props = {"input": input or {}}
        return {"threadId": thread, "runId": "r", "messages": given, "forwardedProps": props}
    given = [
        {"id": id, "role": role, "parts": [{"type": "text", "text": text}]}
        for id, role, text in messages
    ]
    return {"id": thread, "messages": given, "input": input or {}}


def events(response):
    assert response.status_code == 200, response.read()
    for frame in frames(response):
        if frame.startswith("data: {"):
            yield json.loads(frame.removeprefix("data: "))


def text_of(response):
    kinds = ("TEXT_MESSAGE_CONTENT", "text-delta")
    return "".join(event["delta"] for event in events(response) if event["type"] in kinds)


def result_for(protocol, call, text):
    """The message in which a client gives the result of a call."""
    if protocol == "ag-ui":
        return {"id": "mine", "role": "tool", "toolCallId": call, "content": text}
    part = {"type": "tool-any", "toolCallId": call, "state": "output-available", "output": text}
    return {"id": "u1-reply", "role": "assistant", "parts": [part]}


def stored(client, thread):
    messages = client.get(f"/threads/{thread}").json()["state"]["messages"]
    return [message.get("content", "") for message in messages]
