"""A server shows and continues the threads of older code as today's graph has them."""

from stepstream import open_store
from stepstream.server import create_app
from tests.engine.durable.test_migrations import NEW, OLD, refunds, rename_order
from tests.server.support import finish, serving


def test_a_thread_is_read_and_answered_across_a_deploy(tmp_path):
    def server(state, *migrations):
        graphs = {"refunds": refunds(state, None, *migrations)}
        return serving(create_app(graphs, store=open_store(tmp_path / "runs.db")))

    with server(OLD) as client:
        finish(client, "refunds", input={"order": "A1"}, thread="t")
        stored = client.get("/threads/t").json()
    with server(NEW, rename_order) as client:
        read = client.get("/threads/t").json()
        assert (read["state"]["order_id"], read["checkpoint_id"]) == ("A1", stored["checkpoint_id"])
        history = client.get("/threads/t/history").json()["checkpoints"]
        assert {past["state"]["order_id"] for past in history} == {"A1"}
        done = finish(client, "refunds", resume={read["interrupts"][0]["id"]: True}, thread="t")
        assert done["state"]["log"] == ["looked", "refunded A1"]
    with server(OLD) as client:
        refused = client.get("/threads/t")
        assert refused.is_client_error
        assert "ahead of this code" in refused.text
