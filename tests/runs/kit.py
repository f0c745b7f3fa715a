"""Graphs that tests can hold at any point, and ways to read what a run has said."""

import json
import operator
import os
from collections import Counter, defaultdict
from typing import Annotated

import anyio
import msgspec

from stepstream import END, START, Command, MessageChunk, Private, Send, StateGraph


class Script(msgspec.Struct):
    todo: list[str] = []
    done: Annotated[list[str], operator.add] = []
    secret: Annotated[str, Private] = ""


class Stage:
    """Its graph "play" takes one step for each word in `todo`, and streams that word.

    A word that starts with "hold" then waits for `release`. Some others do what they say.
    """

    def __init__(self):
        self._reached, self._released = defaultdict(anyio.Event), defaultdict(anyio.Event)
        self.calls, self.contexts = [], []
        graph = StateGraph(Script)
        graph.add_node("act", self._act)
        graph.add_edge(START, "act")
        graph.add_conditional_edges("act", lambda state: "act" if state.todo else END)
        self.graphs = {"play": graph.compile(max_steps=10_000)}

    async def reached(self, word):
        await self._reached[word].wait()

    def release(self, word):
        self._released[word].set()

    async def _act(self, state, rt):
        word, *rest = state.todo
        self.calls.append(word)
        self.contexts.append(rt.context)
        await rt.emit(MessageChunk(message := os.urandom(6).hex(), word))
        if word.startswith("hold"):
            self._reached[word].set()
            await self._released[word].wait()
        elif word == "ask":
            word = await rt.interrupt("name", "Who?")
        elif word in ("fail", "exit"):
            raise (ValueError if word == "fail" else SystemExit)("on purpose")
        await rt.emit(MessageChunk(message, "", "end"))
        update = {"todo": rest, "done": [word], "secret": "hush"}
        return Command(update=update, pause=word == "pause")


def play(runs, *words, **options):
    return runs.start("play", {"todo": list(words)}, **options)


async def read(runs, run, after=-1, **options):
    """The parts of `run` up to its end, checked to be numbered in order."""
    follower = await runs.follow(run.run, after, **options)
    return checked([event async for events in follower for event in events], after)


def checked(events, after=-1):
    parts = [json.loads(event.json) for event in events]
    check_seqs(parts, after)
    assert [(part["seq"], part["type"]) for part in parts] == [(e.seq, e.type) for e in events]
    return parts


def check_seqs(parts, after=-1):
    """No `seq` repeats, and it skips only where a crash has cut a message short."""
    for part in parts:
        is_discard = part["type"] == "messages" and part["data"]["kind"] == "discard"
        assert part["seq"] == after + 1 or (is_discard and part["seq"] > after)
        after = part["seq"]


def data(parts, kind):
    return [part["data"] for part in parts if part["type"] == kind]


def done(parts):
    return [word for update in data(parts, "updates") for word in update["act"]["done"]]


def messages(parts):
    """The texts of the messages that stand, and of those that were discarded, each just once."""
    chunks = defaultdict(list)
    for chunk in data(parts, "messages"):
        chunks[chunk["message_id"]].append(chunk)
    standing, discarded = [], []
    for message in chunks.values():
        kinds = [chunk["kind"] for chunk in message]
        assert kinds[-1] in ("end", "discard")
        assert "discard" not in kinds[:-1]
        text = "".join(chunk["text"] for chunk in message)
        (standing if kinds[-1] == "end" else discarded).append(text)
    return standing, discarded


async def until(condition):
    with anyio.fail_after(30):
        while not await condition():
            await anyio.sleep(0.005)


async def together(*calls):
    """What each of `calls` returns or raises, when they are made at once."""
    results = [None] * len(calls)

    async def make(index):
        try:
            results[index] = await calls[index]()
        except Exception as error:
            results[index] = error

    async with anyio.create_task_group() as group:
        for index in range(len(calls)):
            group.start_soon(make, index)
    return results


async def count(store, table):
    [(rows,)] = await store.read(lambda sql: sql.run(f"SELECT count(*) FROM {table}"))
    return rows


class Rounds(msgspec.Struct):
    left: int = 0
    said: Annotated[list[str], operator.add] = []


class Speech(msgspec.Struct):
    name: str = ""
    said: Annotated[list[str], operator.add] = []


def chorus(pause):
    """Each round fans out to two subgraphs of two steps, which stream with `pause` between."""

    async def speak(state, rt):
        message, text = os.urandom(6).hex(), f"{state.name}/{rt.node}"
        for piece in text.partition("/"):
            await rt.emit(MessageChunk(message, piece))
            await anyio.sleep(pause)
        await rt.emit(MessageChunk(message, "", "end"))
        return {"said": [text]}

    async def lead(state):
        return {"left": state.left - 1}

    def route(state):
        return [Send("voice", {"name": f"{state.left}{voice}"}) for voice in "ab"]

    voice = StateGraph(Speech).add_node("one", speak).add_node("two", speak)
    voice.add_edge(START, "one").add_edge("one", "two")
    graph = StateGraph(Rounds).add_node("lead", lead).add_node("voice", voice.compile())
    graph.add_edge(START, "lead").add_conditional_edges("lead", route)
    graph.add_conditional_edges("voice", lambda state: "lead" if state.left else END)
    return {"chorus": graph.compile()}


def check_chorus(parts, rounds):
    """Every task is told of once, and its message stands once. Returns the discarded messages."""
    lines = [
        f"{left}{voice}/{node}"
        for left in reversed(range(rounds))
        for voice in "ab"
        for node in ("one", "two")
    ]
    tasks = Counter(part["task"] for part in parts if part["type"] == "updates")
    assert list(tasks.values()) == [1] * (7 * rounds)
    standing, discarded = messages(parts)
    assert sorted(standing) == sorted(lines)
    assert data(parts, "values")[-1] == {"left": 0, "said": lines}
    return discarded
