"""Putting, getting, deleting, expiring and updating items."""

import datetime as dt
import random
import re
import subprocess
import sys
import threading
import time
from decimal import Decimal
from functools import partial

import anyio
import numpy as np
import pytest
from langchain_core.messages import HumanMessage

from stepstream import Codec, GraphError, StoreError, UpdateError, open_store
from tests import ROOT
from tests.runs.kit import together
from tests.servers import query

from .kit import BRIEF, NOTES, Kind, Place, Profile, contents, file_bytes, keys

HOUR = dt.timedelta(hours=1)


async def test_an_item_is_put_replaced_and_deleted(store):
    memory = store.memory
    assert await memory.get(NOTES, "a") is await memory.get_item(NOTES, "a") is None
    await memory.put(NOTES, "a", {"n": 1})
    first = await memory.get_item(NOTES, "a")
    await memory.put(NOTES, "a", {"n": 2})
    second = await memory.get_item(NOTES, "a")
    assert (second.namespace, second.key, second.value) == (NOTES, "a", {"n": 2})
    assert first.created == first.updated == second.created < second.updated <= time.time()
    assert [await memory.delete(NOTES, "a") for _ in range(2)] == [True, False]
    assert await contents(memory) == {}
    assert await memory.namespaces() == []


async def test_values_come_back_exactly_and_as_copies(memory):
    profile = Profile(name="Ada", kind=Kind.TASK, home=Place("London"), mood="calm")
    value = {(1, 2): {Decimal("1.10")}, "$": "\ud800", "big": 2**80, "all": [profile]}
    value["chat"] = [HumanMessage("hi", id="1")]
    await memory.put(NOTES, "a", value)
    await memory.put(NOTES, "array", np.arange(6.0).reshape(2, 3))
    profile.name = "changed"
    for _ in range(2):
        got, array = await memory.get(NOTES, "a"), await memory.get(NOTES, "array")
        assert got == value | {"all": [profile.model_copy(update={"name": "Ada"})]}
        assert array.tolist() == [[0, 1, 2], [3, 4, 5]]
        got["all"][0].home.city, array[0, 0] = "Paris", 9


@pytest.mark.slow
async def test_a_script_reads_a_class_once_it_has_imported_it(tmp_path):
    async with open_store(tmp_path / "runs.db") as store:
        await store.memory.put(NOTES, "ada", Profile(name="Ada", home=Place("London")))
    script = f"""
import sys, stepstream
memory = stepstream.open_store({str(tmp_path / "runs.db")!r}).sync.memory
try:
    memory.get(("notes",), "ada")
except stepstream.StoreError as error:
    print("tests.memory.kit" in sys.modules, error)
import tests.memory.kit
print(repr(memory.get(("notes",), "ada").home))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    refusal, value = output.splitlines()
    assert re.match(r"False The item 'ada' in \('notes',\) cannot be read.*Import its", refusal)
    assert value == "Place(city='London')"


async def test_a_class_that_is_no_model_needs_a_codec(memory):
    class Money:
        def __init__(self, cents):
            self.cents = cents

    with pytest.raises(UpdateError, match=r"'a' in \('notes',\).*at \['price'\].*with_types"):
        await memory.put(NOTES, "a", {"price": Money(3)})
    knowing = memory.with_types([Codec(Money, lambda money: money.cents, Money)])
    await knowing.put(NOTES, "a", Money(3))
    assert (await knowing.get(NOTES, "a")).cents == 3
    with pytest.raises(StoreError, match="needs a Codec"):
        await memory.get(NOTES, "a")


async def test_a_class_that_is_defined_again_can_still_be_put(memory):
    for _ in range(2):

        class Local(Profile):
            pass

        await memory.put(NOTES, "a", Local(name="Ada"))
        assert type(await memory.with_types([]).get(NOTES, "a")) is Local


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.put("notes", "a", 1), r"such as \('notes',\)"),
        (lambda m: m.put((), "a", 1), "tuple of names"),
        (lambda m: m.get(("users", 7), "a"), r"not \('users', 7\)"),
        (lambda m: m.get(("users", ""), "a"), "not empty"),
        (lambda m: m.delete(NOTES, 7), "such as 'diet'"),
        (lambda m: m.put(NOTES, "é" * 1000, 1), "2,000 bytes"),
        (lambda m: m.put(NOTES, "a", 1, ttl=60), r"timedelta\(days=30\)"),
        (lambda m: m.put(NOTES, "a", 1, text=False), "text to embed"),
        (lambda m: m.update(NOTES, "a", {"n": 1}), "takes a function"),
        (lambda m: m.update(NOTES, "a", list.clear, default=[]), "returned None"),
        (lambda m: m.for_user(None), "such as 'ada'"),
        (lambda m: m.search("notes"), "tuple of names"),
        (lambda m: m.search(where=[]), "must be a dict"),
        (lambda m: m.search(where={"n": {"$gtee": 1}}), r"Did you mean '\$gte'"),
        (lambda m: m.search(where={"n": {"$in": "ab"}}), "takes a list"),
        (lambda m: m.search(limit=-1), "limit must be"),
        (lambda m: m.search(after="a"), "cursor of an item"),
        (lambda m: m.search(query="tea"), "embed=f"),
    ],
)
async def test_a_bad_argument_is_shown_a_good_one(memory, call, message):
    with pytest.raises(GraphError, match=message):
        await call(memory)
    assert await contents(memory) == {}


async def test_a_value_that_holds_itself_is_refused(memory):
    value = []
    value.append(value)
    with pytest.raises(UpdateError, match="The value for 'a'"):
        await memory.put(NOTES, "a", value)


async def test_the_longest_address_fits(store):
    key = random.Random(0).randbytes(997).hex()
    await store.memory.for_user("x" * 5000).put(NOTES, key, 1)
    assert await store.memory.for_user("x" * 5000).delete(NOTES, key)


async def test_postgres_finds_a_key_by_its_own_index_before_it_has_statistics(postgres_url):
    async with open_store(postgres_url) as store:
        await store.memory.put(NOTES, "a", 1)
    lookup = "SELECT * FROM stepstream_memory WHERE owner = '' AND namespace = 'n' AND key = 'a'"
    assert "using stepstream_memory_pkey" in query(postgres_url, f"EXPLAIN {lookup}")[0][0]


async def test_an_expired_item_is_gone_at_once(store):
    memory = store.memory
    await memory.put(("old",), "a", 1, ttl=BRIEF)
    await memory.put(NOTES, "kept", 1, ttl=BRIEF)
    await memory.put(NOTES, "kept", 2)
    await memory.put(NOTES, "later", 3, ttl=HOUR)
    assert await memory.get(("old",), "a") is None
    assert await keys(memory.search()) == ["kept", "later"]
    assert await memory.namespaces() == [NOTES]
    assert await memory.update(("old",), "a", lambda n: n + 1, default=10) == 11

    expires = (await memory.get_item(NOTES, "later")).expires
    await memory.update(NOTES, "later", lambda n: n + 1)
    assert (await memory.get_item(NOTES, "later")).expires == expires > time.time() + 3000


async def test_updates_at_once_lose_nothing(store, options):
    async def append(n, items):
        await anyio.sleep(0)
        items.append(n)
        return items

    empty = []
    async with open_store(**options) as other:
        await store.memory.put(NOTES, "first", 0)
        memories = [store.memory, other.memory] * 10
        await together(
            *(
                partial(memory.update, NOTES, "all", partial(append, n), default=empty)
                for n, memory in enumerate(memories)
            )
        )
    assert sorted(await store.memory.get(NOTES, "all")) == list(range(20))
    assert empty == []


async def test_an_update_starts_again_after_a_put_or_a_delete(store):
    memory, seen = store.memory, []
    between = [partial(memory.delete, NOTES, "n"), partial(memory.put, NOTES, "n", 100)]

    async def add(n):
        seen.append(n)
        if between:
            await between.pop()()
        return n + 1

    assert await memory.update(NOTES, "n", add, default=0) == 1
    assert seen == [0, 100, 0]


async def test_many_puts_at_once_share_commits_and_keep_their_order(store):
    await store.memory.put(NOTES, "0", "old")
    await together(*(partial(store.memory.put, NOTES, str(n % 150), n) for n in range(300)))
    assert await contents(store.memory) == {(NOTES, str(n)): n + 150 for n in range(150)}


def test_every_call_has_a_blocking_form(tmp_path):
    store = open_store(tmp_path / "runs.db")
    with store.sync:
        memory = store.sync.memory.for_user("ada").with_types([Place])
        memory.put(NOTES, "step", 1)

        def count():
            for _ in range(5):
                memory.update(NOTES, "n", lambda n: n + memory.get(NOTES, "step"), default=0)

        threads = [threading.Thread(target=count) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert memory.get_item(NOTES, "n").value == 20
        assert memory.delete(NOTES, "step")
        assert [item.key for item in memory.search(NOTES)] == ["n"]
        assert (memory.namespaces(), memory.shared.namespaces()) == ([NOTES], [])


async def test_deleted_values_leave_the_file(tmp_path):
    path, chance = tmp_path / "runs.db", random.Random(0)
    names = [str(chance.random()) for _ in range(1500)]
    async with open_store(path) as store:
        put = store.memory.put
        for version in ("old", "new"):
            texts = {name: f"<{version} {name}>" + "." * chance.randrange(200) for name in names}
            await together(*(partial(put, NOTES, name, text) for name, text in texts.items()))
        for name in names[:40]:
            await store.memory.delete(NOTES, name)
        left = set(re.findall(rb"<(?:old|new) ([\d.e-]+)>", file_bytes(path)))
    assert left == {name.encode() for name in names[40:]}
