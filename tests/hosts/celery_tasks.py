"""A Celery app whose task runs a stored graph: `celery_tasks worker|call FOLDER`."""

import json
import operator
import sys
import threading
import time
from typing import Annotated, TypedDict

from celery import Celery, current_task

from stepstream import START, StateGraph, open_store

folder = sys.argv[2]
celery = Celery("tasks", broker="filesystem://", backend=f"file://{folder}/results")
celery.conf.broker_transport_options = {
    **dict.fromkeys(("data_folder_in", "data_folder_out"), f"{folder}/queue"),
    "control_folder": f"{folder}/control",
    "polling_interval": 0.05,
}


class State(TypedDict):
    log: Annotated[list, operator.add]


def work(state, rt):
    time.sleep(rt.context)
    is_main = threading.current_thread() is threading.main_thread()
    return {"log": [[current_task.request.id, is_main]] if current_task else []}


async def wait(state):
    return None


graph = StateGraph(State).add_node(wait).add_node(work).add_edge(START, "wait")
app = graph.add_edge("wait", "work").compile(store=open_store(f"{folder}/runs.db"))


@celery.task(name="run")
def run(thread, seconds=0):
    return app.sync.invoke({}, thread=thread, context=seconds).state["log"]


def main():
    app.sync.invoke({}, thread="warm-up", context=0)  # so the children inherit a store in use
    flags = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    celery.worker_main(["worker", "--pool=prefork", "--concurrency=2", *flags])


def call():
    calls = [run.delay(f"t{number}") for number in range(4)]
    logs = [call.get(30, interval=0.05) == [[call.id, True]] for call in calls]
    slow = run.apply_async(("t0", 60), soft_time_limit=0.5)
    error = slow.get(30, interval=0.05, propagate=False)
    again = run.delay("t0").get(30, interval=0.05)
    print(json.dumps({"logs": logs, "error": type(error).__name__, "turns": len(again)}))


if __name__ == "__main__":
    {"worker": main, "call": call}[sys.argv[1]]()
