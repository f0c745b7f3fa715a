"""A search that checks its own answer.

    refine -> retrieve -> answer -> judge
       ^-------- feedback -----------'

The run's `context` is a `Backends`.
"""

import operator
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Struct

from stepstream import END, START, Runtime, StateGraph
from stepstream.checkpoint import Memory
from stepstream.llm import ChatModel

from .catalogue import FILMS, Film

Update = dict[str, Any]

CANDIDATES = 25
MAX_PICKS = 3
MAX_RETRIES = 3
REFINE = """Rewrite this request for a film as one line for a search over plot summaries: \
genre, mood, setting and themes. Take any feedback into account. Reply with that line alone."""
ANSWER = f"""Recommend up to {MAX_PICKS} of the listed films for the request, best first. Copy \
each title exactly, without its year, and give a one-sentence reason. Take any feedback into \
account."""
JUDGE = """Do these recommendations meet the request? If not, say in the feedback what is wrong, \
and what to look for instead."""
NO_PICKS = "No film from the list was recommended. Copy the titles exactly."


@dataclass(frozen=True)
class Backends:
    model: ChatModel
    catalogue: Memory


class Pick(Struct, frozen=True):
    title: str
    reason: str


class Answer(Struct):
    picks: list[Pick]


class Verdict(Struct):
    feedback: str  # first, so that the model reasons before it decides
    accepted: bool


class Recommendation(Struct, frozen=True):
    film: Film
    reason: str


class Search(Struct):
    query: str
    refined_query: str = ""
    candidates: list[Film] = []
    recommendations: list[Recommendation] = []
    accepted: bool = False
    attempts: Annotated[int, operator.add] = 0
    feedback: Annotated[list[str], operator.add] = []


async def refine(search: Search, rt: Runtime[Backends]) -> Update:
    reply = await rt.context.model.chat([("system", REFINE), request_of(search)], quiet=True)
    return {"refined_query": reply.content.strip() or search.query, "attempts": 1}


async def retrieve(search: Search, rt: Runtime[Backends]) -> Update:
    found = await rt.context.catalogue.search(FILMS, query=search.refined_query, limit=CANDIDATES)
    return {"candidates": [item.value for item in found]}


async def answer(search: Search, rt: Runtime[Backends]) -> Update:
    prompt = "\n".join(["Films:", *map(str, search.candidates), "", request_of(search)])
    found = await rt.context.model.chat([("system", ANSWER), prompt], output=Answer, quiet=True)
    return {"recommendations": among(search.candidates, found.picks)[:MAX_PICKS]}


async def judge(search: Search, rt: Runtime[Backends]) -> Update:
    if not search.recommendations:
        return {"feedback": [NO_PICKS]}
    films = [f"{r.film} Reason given: {r.reason}" for r in search.recommendations]
    prompt = "\n".join([f"Request: {search.query}", "Recommendations:", *films])
    verdict = await rt.context.model.chat([("system", JUDGE), prompt], output=Verdict, quiet=True)
    if verdict.accepted:
        return {"accepted": True}
    titles = ", ".join(r.film.title for r in search.recommendations)
    return {"feedback": [f"Not accepted: {titles}. {verdict.feedback}"]}


def request_of(search: Search) -> str:
    return "\n".join([f"Request: {search.query}", *(f"Feedback: {f}" for f in search.feedback)])


def among(candidates: list[Film], picks: list[Pick]) -> list[Recommendation]:
    """The picks that name a candidate, once each. A model may repeat a film, or invent one."""
    left = {film.title.casefold(): film for film in candidates}
    found = [(left.pop(pick.title.strip().casefold(), None), pick.reason) for pick in picks]
    return [Recommendation(film, reason) for film, reason in found if film is not None]


def is_done(search: Search) -> bool:
    return search.accepted or search.attempts > MAX_RETRIES


graph = StateGraph(Search).add_node(refine).add_node(retrieve).add_node(answer).add_node(judge)
graph.add_edge(START, "refine").add_edge("refine", "retrieve")
graph.add_edge("retrieve", "answer").add_edge("answer", "judge")
graph.add_conditional_edges("judge", is_done, {True: END, False: "refine"})
