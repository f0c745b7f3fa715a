"""Threads, their states and their branches, and assistants, for our graphs and theirs."""

import pytest
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command

from tests.langgraph.protocol.support import said, status_of, texts

TEA = {"item": "tea"}


def id_of(state, key="checkpoint"):
    return state[key] and state[key]["checkpoint_id"]


async def before_message(client, thread, text):
    """The checkpoint that `useStream` starts from, to edit or regenerate a message."""
    history = await client.threads.get_history(thread, limit=100)
    having = [s for s in history if text in texts({"messages": []} | s["values"])]
    return having[-1]["parent_checkpoint"]


async def test_an_empty_thread(client):
    made = await client.threads.create(thread_id="empty", metadata={"topic": "tea"})
    assert (made["status"], made["values"], made["metadata"]["topic"]) == ("idle", None, "tea")
    assert await client.threads.get("empty") == made
    assert await client.threads.create(thread_id="empty", if_exists="do_nothing") == made
    assert (await status_of(client.threads.create(thread_id="empty")))[0] == 409
    assert (await client.threads.get_state("empty"))["values"] == {}
    assert await client.threads.get_history("empty") == []
    await client.threads.delete("empty")
    assert (await status_of(client.threads.get("empty")))[0] == 404


async def test_a_state_can_be_written_before_any_run(client, chat):
    thread = (await client.threads.create(graph_id=chat))["thread_id"]
    await client.threads.update_state(thread, said("first"))
    assert texts(await client.runs.wait(thread, chat, input=said("hi")))[:2] == ["first", "hi"]


async def test_search_and_count(client, chat, order):
    made = [await client.threads.create(metadata={"n": n, "tags": ["a", "b"]}) for n in range(4)]
    ids = [each["thread_id"] for each in made]
    await client.runs.wait(ids[1], order, input={"item": "car"})
    await client.runs.wait(ids[0], chat, input=said("hi"))

    async def found(**search):
        return [ids.index(each["thread_id"]) for each in await client.threads.search(**search)]

    assert await found() == [3, 2, 1, 0]
    assert await found(limit=2, offset=1, sort_order="asc") == [1, 2]
    assert await found(sort_by="updated_at", limit=2) == [0, 1]
    assert await found(metadata={"n": 2, "tags": ["b"]}) == [2]
    assert await found(metadata={"graph_id": chat}) == [0]
    assistant = (await client.assistants.get(order))["assistant_id"]
    assert await found(metadata={"assistant_id": assistant}) == [1]
    assert await found(status="interrupted") == await found(values={"item": "car"}) == [1]
    assert await found(ids=[ids[0], ids[3], "none"]) == [3, 0]
    assert await found(limit=0) == []
    assert (await status_of(found(metadata={"tags": ["a"] * 2000})))[0] == 422
    [titled] = await client.threads.search(ids=ids[:1], select=["values"])
    assert (list(titled), texts(titled["values"])[0]) == (["values"], "hi")
    assert (await client.threads.count(), await client.threads.count(status="idle")) == (4, 3)


async def test_a_search_goes_past_a_page(client, monkeypatch):
    monkeypatch.setattr("stepstream.langgraph.protocol.searching._PAGE", 2)
    ids = sorted([(await client.threads.create())["thread_id"] for _ in range(5)])
    found = await client.threads.search(sort_by="thread_id", sort_order="asc")
    assert [each["thread_id"] for each in found] == ids


async def test_copy_and_prune(client, thread, chat):
    for text in ("one", "two"):
        values = await client.runs.wait(thread, chat, input=said(text))
    await client.threads.update(thread, metadata={"title": "T"}, return_minimal=True)
    copy = await client.threads.copy(thread)
    assert (copy["values"], copy["metadata"]["title"]) == (values, "T")
    pruned = await client.threads.prune([thread, "none"], strategy="keep_latest")
    assert pruned == {"pruned_count": 1}
    assert [state["values"] for state in await client.threads.get_history(thread)] == [values]
    assert len(await client.threads.get_history(copy["thread_id"])) > 4
    await client.threads.prune([thread])
    assert await client.threads.count() == 1


async def test_edits_and_regenerations_are_branches(client, thread, chat):
    for text in ("one", "two"):
        await client.runs.wait(thread, chat, input=said(text))
    reply = "Reply 1 to two"
    for count in (2, 3):
        at = await before_message(client, thread, reply)
        reply = texts(await client.runs.wait(thread, chat, checkpoint=at))[-1]
        assert reply == f"Reply {count} to two"
    at = await before_message(client, thread, "one")
    values = await client.runs.wait(thread, chat, input=said("uno"), checkpoint=at)
    assert texts(values) == ["uno", "Reply 1 to uno"]

    history = await client.threads.get_history(thread, limit=100)
    ids = [id_of(state) for state in history]
    assert ids == sorted(set(ids), reverse=True)
    assert [id_of(s, "parent_checkpoint") in ids for s in history] == [True] * len(ids[1:]) + [
        False
    ]
    for index, state in enumerate(history, 1):
        page = await client.threads.get_history(thread, limit=2, before=state["checkpoint"])
        assert page == history[index : index + 2]
    assert await client.threads.get_state(thread, checkpoint_id=ids[-3]) == history[-3]
    inputs = await client.threads.get_history(thread, metadata={"source": "input"})
    assert inputs == [state for state in history if state["metadata"]["source"] == "input"]


async def test_the_latest_checkpoint_makes_no_branch(client, thread, chat):
    await client.runs.wait(thread, chat, input=said("pay"))
    for request in ({"command": {"resume": True}}, {"input": said("hi")}):
        head = (await client.threads.get_state(thread))["checkpoint"]
        await client.runs.wait(thread, chat, checkpoint=head, **request)
    history = await client.threads.get_history(thread, limit=100)
    assert [id_of(s, "parent_checkpoint") for s in history[:-1]] == list(map(id_of, history[1:]))
    assert "Done: Paid 5." in texts(history[0]["values"])


async def test_updating_a_past_state(client, thread, order):
    await client.runs.wait(thread, order, input=TEA)
    [past] = [s for s in await client.threads.get_history(thread) if s["next"] == ["review"]]
    made = await client.threads.update_state(thread, {"item": "car"}, checkpoint=past["checkpoint"])
    state = await client.threads.get_state(thread)
    assert (id_of(state), state["next"]) == (id_of(made), ["review"])
    assert (await client.runs.wait(thread, order))["__interrupt__"][0]["value"] == "car"
    missing = client.threads.update_state(thread, TEA, checkpoint_id="1" * 12)
    assert (await status_of(missing))[0] == 404
    assert (await status_of(client.threads.update_state(thread, TEA, as_node="none")))[0] == 422


async def test_our_updates_keep_to_the_rules_for_clients(client, thread):
    await client.runs.wait(thread, "order", input={"item": "car"})
    [state, past, *_] = await client.threads.get_history(thread)
    inner = state["tasks"][0]["checkpoint"]
    for refused in (
        {"values": {"secret": "x"}},
        {"values": {"approved": True}, "checkpoint": inner},
        {"values": None, "as_node": "take"},
        {"values": {"item": 4}, "checkpoint": past["checkpoint"]},
    ):
        assert (await status_of(client.threads.update_state(thread, **refused)))[0] == 422
    assert await client.threads.get_state(thread) == state
    await client.threads.update_state(thread, {"item": "bus"}, checkpoint=inner)
    [task] = (await client.threads.get_state(thread, subgraphs=True))["tasks"]
    assert (task["state"]["values"]["item"], task["state"]["values"]["secret"]) == ("bus", "")
    assert len(await client.threads.get_history(thread, checkpoint=inner)) == 2
    await client.threads.update_state(thread, None, as_node="__end__")
    assert await client.threads.get_state(thread, select=["next", "values.item"]) == {
        "next": [],
        "values": {"item": "car"},
    }


async def test_messages_come_back_as_they_were_sent(client, thread, chat):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    rich = {"type": "human", "id": "m1", "content": [{"type": "text", "text": "See"}, image]}
    first = await client.runs.wait(thread, chat, input={"messages": [rich, ["user", "think"]]})
    assert [block["type"] for block in first["messages"][0]["content"]] == ["text", "image_url"]
    # As RemoteGraph does in a parent graph: all of the conversation again, with one more message.
    again = {"messages": [*first["messages"], {"role": "user", "content": "hi"}]}
    assert (await client.runs.wait(thread, chat, input=again))["messages"][:3] == first["messages"]
    removal = {"type": "remove", "id": "m1", "content": ""}
    await client.threads.update_state(thread, {"messages": [removal]})
    assert texts((await client.threads.get_state(thread))["values"])[0] == "think"


async def test_remote_graph(client, order):
    remote = RemoteGraph(order, client=client)
    config = {"configurable": {"thread_id": f"remote-{order}"}}
    [asked] = (await remote.ainvoke({"item": "car"}, config))["__interrupt__"]
    state = await remote.aget_state(config, subgraphs=True)
    assert (state.next, state.tasks[0].interrupts[0].id) == (("review",), asked["id"])
    updates = [each async for each in remote.astream(Command(resume=True), config)]
    assert updates[-1]["review"]["approved"] is True
    written = await remote.aupdate_state(config, {"log": ["noted"]})
    history = [each async for each in remote.aget_state_history(config)]
    assert (history[0].config, history[0].values["log"][-1]) == (written, "noted")
    assert history[-1].parent_config is None
    assert "take --> review" in (await remote.aget_graph()).draw_mermaid()
    assert "check" in (await remote.aget_graph(xray=True)).draw_mermaid()
    with pytest.raises(RemoteException, match="ValueError"):
        await remote.ainvoke({"item": "broken"})


async def test_remote_graph_as_a_node(client, chat):
    from langgraph.graph import START, MessagesState, StateGraph

    parent = StateGraph(MessagesState).add_node("remote", RemoteGraph(chat, client=client))
    parent = parent.add_edge(START, "remote").compile()
    stream = parent.astream({"messages": "hi"}, stream_mode=["messages", "values"], subgraphs=True)
    parts = [part async for part in stream]
    assert [m.content for m in parts[-1][2]["messages"]] == ["hi", "Reply 1 to hi"]
    assert sum(mode == "messages" for _, mode, _ in parts) >= 4


async def test_assistants(client, order):
    [assistant] = await client.assistants.search(graph_id=order)
    assert await client.assistants.get(assistant["assistant_id"]) == assistant
    assert await client.assistants.count(name="CHAT") == 2
    assert (await client.assistants.search(limit=3, response_format="object"))["next"] == "3"
    schemas = await client.assistants.get_schemas(order)
    assert schemas["input_schema"]["properties"]["item"]["type"] == "string"
    assert "secret" not in str(schemas)
    assert list(await client.assistants.get_subgraphs(order)) == ["review"]
    assert (await client.runs.wait(None, assistant["assistant_id"], input=TEA))["approved"]


async def test_what_is_left_out_is_named(client, thread):
    for call, name in (
        (client.assistants.create("chat"), "changing assistants"),
        (client.http.post(f"/threads/{thread}/commands", json={}), "commands and events"),
        (client.threads.create(ttl=5), "`ttl`"),
        (client.threads.search(extract={"a": "values.a"}), "`extract`"),
    ):
        status, message = await status_of(call)
        assert status == 501
        assert name in message
