"""Searches by meaning, in each of the ways in which scores are worked out."""

import sqlite3
import sys
import threading
from functools import partial

import numpy as np
import pytest

from stepstream import GraphError, StoreError, open_store
from stepstream.checkpoint import new_key, rotate_keys
from stepstream.checkpoint.encryption import status
from stepstream.checkpoint.memory import ranking
from tests.runs.kit import together
from tests.servers import Pgvector, query

from .kit import BRIEF, NOTES, WORDS, Counts, Place, Profile, keys

TEXTS = {"both": "tea and coffee", "tea": "tea", "pets": "cats", "nothing": "the weather"}


@pytest.fixture(scope="module")
def pgvector():
    with Pgvector() as server:
        yield server


@pytest.fixture(
    params=[
        "numpy",
        "python",
        "encrypted",
        "postgres",
        "sqlite-vec",
        pytest.param("pgvector", marks=pytest.mark.slow),
    ]
)
def options(request, tmp_path, monkeypatch):
    way, where = request.param, tmp_path / "runs.db"
    if way in ("sqlite-vec", "pgvector"):
        monkeypatch.delattr(ranking, "scores_of")  # so the database has to do it
    else:
        monkeypatch.setattr(ranking, "_sqlite_vec", lambda: None)
    if way == "python":
        monkeypatch.setitem(sys.modules, "numpy", None)
    elif way == "postgres":
        where = request.getfixturevalue("postgres_url")
    elif way == "pgvector":
        where = request.getfixturevalue("pgvector").create_database()
        query(where, 'CREATE SCHEMA "Other"; CREATE EXTENSION vector SCHEMA "Other"')
    elif way == "sqlite-vec" and not hasattr(sqlite3.Connection, "load_extension"):
        pytest.skip("This Python cannot load SQLite's extensions. `make test-newest` has one.")
    return {"where": where, "key": new_key() if way == "encrypted" else []}


async def fill(memory):
    for key, text in TEXTS.items():
        await memory.put(NOTES, key, {"text": text, "is_short": " " not in text})


async def ranked(memory, query, **options):
    found = await memory.search(NOTES, query=query, **options)
    return [(item.key, round(item.score, 3)) for item in found]


async def test_items_are_ranked_filtered_and_paged(options):
    async with open_store(**options, embed=Counts()) as store:
        memory = store.memory
        await fill(memory)
        await memory.put(NOTES, "hidden", "tea", text="")
        await memory.put(NOTES, "expired", "tea", ttl=BRIEF)
        await memory.put(("notes2",), "elsewhere", "tea")
        await memory.for_user("eve").put(NOTES, "hers", "tea")
        everything = [("tea", 1), ("both", 0.707), ("nothing", 0), ("pets", 0)]
        assert await ranked(memory, "tea") == everything
        assert await ranked(memory, "tea", where={"is_short": False}, limit=1) == everything[1:2]
        [first] = await memory.search(NOTES, query="tea", limit=1)
        assert first.value == {"text": "tea", "is_short": True}
        assert await ranked(memory, "tea", after=first.cursor, limit=2) == everything[1:3]

        await memory.put(NOTES, "pets", 7, text="tea, tea and dogs")
        await memory.delete(NOTES, "tea")
        assert await ranked(memory, "tea", limit=1) == [("pets", 0.894)]


async def test_the_best_are_found_among_many_pages(options):
    async with open_store(**options, embed=lambda texts: [[1, int(t)] for t in texts]) as store:
        put = store.memory.put
        await together(
            *(partial(put, NOTES, str(n), {"n": n}, text=str(n)) for n in range(40, -1, -1))
        )
        assert await keys(store.memory.search(query="0")) == list(map(str, range(10)))
        where = {"n": {"$nin": list(range(1, 12))}}
        assert await keys(store.memory.search(query="0", where=where, limit=2)) == ["0", "12"]


async def test_items_without_a_vector_of_the_right_size_get_one_once(options):
    small, large = Counts(WORDS[:2]), Counts()
    async with (
        open_store(**options) as plain,
        open_store(**options, embed=small) as older,
        open_store(**options, embed=large) as newer,
    ):
        await fill(plain.memory)
        await plain.memory.put(NOTES, "no text", [1, 2])
        for _ in range(2):
            assert await ranked(older.memory, "coffee", limit=1) == [("both", 0.707)]
            assert await ranked(newer.memory, "cats", limit=1) == [("pets", 1)]
        assert len(small.texts) == len(large.texts) == len(TEXTS) + 2

        await plain.memory.put(NOTES, "pets", "dogs")  # its old vector must not stand
        assert await ranked(newer.memory, "dogs", limit=1) == [("pets", 1)]
        large.words = WORDS[::-1]
        await newer.memory.drop_vectors()
        assert await ranked(newer.memory, "tea", limit=1) == [("tea", 1)]


async def test_encrypting_a_postgres_store_leaves_no_plain_vector(postgres_url, monkeypatch):
    monkeypatch.setattr(status, "RECHECK_SECONDS", 0.01)
    embed = Counts()
    async with open_store(postgres_url, embed=embed) as store:
        await fill(store.memory)
    assert len(query(postgres_url, "SELECT * FROM stepstream_memory_arrays")) == len(TEXTS)
    async with open_store(postgres_url, key=new_key(), embed=embed) as store:
        await rotate_keys(store)
        await store.memory.put(NOTES, "new", "dogs")
        assert await ranked(store.memory, "tea", limit=1) == [("tea", 1)]
    assert embed.texts[len(TEXTS) :] == ["dogs", "tea"]
    assert query(postgres_url, "SELECT * FROM stepstream_memory_arrays") == []


async def test_embed_may_be_plain_or_async_and_is_given_a_values_texts():
    counts, threads = Counts(), []

    def plain(texts):
        threads.append(threading.get_ident())
        return np.array(counts(texts), dtype=np.float32)

    async def waiting(texts):
        return counts(texts)

    for embed in (plain, waiting, lambda texts: waiting(texts)):
        async with open_store(":memory:", embed=embed) as store:
            await store.memory.put(NOTES, "a", Profile(name="tea", home=Place("Oslo"), age=7))
            assert await ranked(store.memory, "tea") == [("a", 1)]
    assert counts.texts == ["name: tea\nkind: fact\ncity: Oslo\nage: 7", "tea"] * 3
    assert threading.get_ident() not in threads


@pytest.mark.parametrize("made", [[0.1, 0.2], [[1], [2]], [[]], [[float("nan")]], None, [["a"]]])
async def test_a_put_whose_embedding_is_wrong_stores_nothing(made):
    async with open_store(":memory:", embed=lambda texts: made) as store:
        with pytest.raises(GraphError, match="must give a vector of numbers for each"):
            await store.memory.put(NOTES, "a", "tea")
        assert await store.memory.search() == []


def test_embed_must_be_a_function():
    with pytest.raises(StoreError, match="embed_documents"):
        open_store(":memory:", embed="openai:text-embedding-3-small")
