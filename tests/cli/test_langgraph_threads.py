"""`stepstream threads` on what LangGraph has saved."""

from stepstream import open_store
from stepstream.langgraph import Saver
from tests.langgraph.programs import approval, chat, on


def test_its_threads_are_shown_forked_and_pruned(cli):
    def threads(*args):
        return cli("threads", *args, "--store", "runs.db", "--json").json

    store = open_store("runs.db")
    with store.sync:
        app = chat().compile(Saver(store))
        for question in ("ab", "cd"):
            app.invoke({"messages": question}, on("chat"))
        approval().compile(Saver(store)).invoke({"notes": []}, on("waiting"))
        [shown] = threads("show", "waiting")
        assert (shown["status"], shown["interrupts"][0]["value"]) == ("waiting", "first?")
        history = threads("history", "chat")
        assert [each["step"] for each in history] == [4, 3, 2, 1, 0, -1]
        assert history[0]["state"]["messages"][-1]["content"] == "dc"
        threads("fork", "chat", "--at", str(history[3]["checkpoint_id"]), "--to", "fork")
        assert len(app.get_state(on("fork")).values["messages"]) == 2
        threads("prune", "chat", "--keep", "2")
        assert [each["step"] for each in threads("history", "chat")] == [4, 3]
