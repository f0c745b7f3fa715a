"""What users do. Each visit has a new thread, checks its replies, and says how it left it."""

import json
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPResponse
from typing import Any, NamedTuple

from benchmarks.soak.graph import REPLY
from benchmarks.workload import expect

ANSWER = "".join(REPLY)


class Left(NamedTuple):
    status: str
    messages: list[str]


class User:
    def __init__(self, port: int, thread: str) -> None:
        self._connection = HTTPConnection("127.0.0.1", port, timeout=60)
        self._thread = thread

    def close(self) -> None:
        """Hang up, even in the middle of a stream. The next request connects again."""
        self._connection.close()

    def call(self, path: str, body: Any = None) -> Any:
        return json.load(self._request(path, body))

    def start(self, **fields: Any) -> str:
        """The path of a new run."""
        body = {"thread": self._thread, "modes": "messages", **fields}
        return f"/runs/{self.call('/graphs/chat/runs', body)['run']}"

    def say(self, message: str) -> str:
        return self.start(input={"messages": [message]})

    def parts(self, run: str, after: int = -1) -> Iterator[Any]:
        with self._request(f"{run}/stream?after={after}") as response:
            yield from (json.loads(line[5:]) for line in response if line.startswith(b"data:"))

    def hear(self, run: str, after: int = -1) -> str:
        return "".join(part["data"]["text"] for part in self.parts(run, after))

    def walk_out(self, run: str) -> None:
        """Hang up at the first token."""
        expect(next(self.parts(run))["data"]["text"], REPLY[0])
        self.close()

    def _request(self, path: str, body: Any = None) -> HTTPResponse:
        if body is None:
            self._connection.request("GET", path)
        else:
            headers = {"Content-Type": "application/json"}
            self._connection.request("POST", path, json.dumps(body), headers)
        response = self._connection.getresponse()
        if response.status != 200:
            raise AssertionError(f"{path} gave {response.status}: {response.read().decode()}")
        return response


def chat(user: User) -> Left:
    questions = ["hello", "tell me more " * 40]
    for question in questions:
        expect(user.hear(user.say(question)), ANSWER)
    return Left("completed", [text for question in questions for text in (question, ANSWER)])


def cancel(user: User) -> Left:
    user.walk_out(run := user.say("hang"))
    expect(user.call(f"{run}/cancel", {})["status"], "cancelled")
    return Left("paused", ["hang"])


def disconnect(user: User) -> Left:
    user.walk_out(user.say("hello"))
    return Left("completed", ["hello", ANSWER])


def disconnect_and_rejoin(user: User) -> Left:
    user.walk_out(run := user.say("hello"))
    expect(user.hear(run, after=0), "".join(REPLY[1:]))
    return Left("completed", ["hello", ANSWER])


def interrupt(user: User) -> Left:
    _question(user)
    return Left("waiting", ["ask"])


def interrupt_and_answer(user: User) -> Left:
    expect(user.hear(user.start(resume={_question(user): True})), ANSWER)
    return Left("completed", ["ask", ANSWER])


def failure(user: User) -> Left:
    *_, last = user.parts(user.say("fail"))
    expect((last["type"], last["data"]["kind"]), ("error", "ConnectionError"))
    return Left("paused", ["fail"])


def _question(user: User) -> str:
    [part] = user.parts(user.say("ask"))
    expect(part["type"], "interrupt")
    return part["data"][0]["id"]


VISITS = (
    chat,
    cancel,
    disconnect,
    disconnect_and_rejoin,
    interrupt,
    interrupt_and_answer,
    failure,
)
