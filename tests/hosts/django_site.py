"""A Django site whose views run graphs: `django_site FOLDER` requests each, and reports."""

import json
import logging
import operator
import sys
from typing import Annotated, TypedDict

import django
from django.conf import settings
from django.db import connection, models
from django.db.backends.signals import connection_created
from django.http import JsonResponse, StreamingHttpResponse
from django.test import Client
from django.urls import path

from stepstream import END, START, StateGraph, open_store

folder = sys.argv[1]
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/site.db"}
settings.configure(
    DATABASES={"default": database | {"ATOMIC_REQUESTS": True}},
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["testserver"],
)
django.setup()


class Order(models.Model):
    class Meta:
        app_label = "shop"


def with_count(old, new):
    """A reducer that queries."""
    return old + [(item, Order.objects.count()) for item in new]


class State(TypedDict):
    seen: Annotated[list, with_count]


def order(state, rt):
    Order.objects.create()
    rt.sync.emit(Order.objects.count())
    return {"seen": ["ordered"]}


async def wait(state):
    return None


def until_three(state):
    return "order" if Order.objects.count() < 3 else END


graph = StateGraph(State).add_node(order).add_node(wait).add_edge(START, "order")
graph.add_edge("order", "wait").add_conditional_edges("wait", until_three)
app = graph.compile(store=open_store(f"{folder}/runs.db"))


def invoked(request):
    Order.objects.create()
    seen = app.sync.invoke({}).state["seen"]
    if "fail" in request.GET:
        raise RuntimeError("The request fails after its graph has written.")
    return JsonResponse({"seen": seen})


def streamed(request):
    Order.objects.create()
    counts = [(part.data, Order.objects.count()) for part in app.sync.stream({}, modes="custom")]
    return JsonResponse({"counts": counts})


def streaming(request):
    return StreamingHttpResponse(str(part.data) for part in app.sync.stream({}, modes="custom"))


class Counts(TypedDict):
    counts: Annotated[list[int], operator.add]


def count(state):
    return {"counts": [Order.objects.count()]}


def parallel(request):
    opened = []

    def note(connection, **_):
        opened.append(connection)

    wide = StateGraph(Counts).add_node("a", count).add_node("b", count)
    wide.add_node("timed", count, timeout=30).add_edge("a", "timed")
    connection_created.connect(note)
    counts = wide.add_edge(START, "a").add_edge(START, "b").compile().sync.invoke({}).state
    is_open = [each.connection is not None for each in opened]
    return JsonResponse(counts | {"open": is_open, "own": connection.connection is not None})


urlpatterns = [path(view.__name__, view) for view in (invoked, streamed, streaming, parallel)]


def request(url):
    """The response's body, and how many orders the request has left."""
    Order.objects.all().delete()
    try:
        response = Client().get(url)
        body = response.getvalue().decode() if response.streaming else response.json()
    except RuntimeError as error:
        body = str(error)
    return {"body": body, "orders": Order.objects.count()}


def main():
    logging.disable()
    with connection.schema_editor() as editor:
        editor.create_model(Order)
    urls = ["/invoked", "/invoked?fail", "/streamed", "/streaming", "/parallel"]
    print(json.dumps({url: request(url) for url in urls}))


if __name__ == "__main__":
    main()
