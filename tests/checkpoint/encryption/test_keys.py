"""A store with a key."""

import base64

import pytest

from stepstream import StoreError, open_store
from stepstream.checkpoint import replicate
from stepstream.testing import StoreConformance
from tests.checkpoint.encryption.kit import LONG, NEW, OLD, SECRET, check_whole, everything_in, fill
from tests.checkpoint.postgres.kit import notebook, notes_of, write
from tests.checkpoint.test_upgrade import execute


@pytest.mark.slow
class TestWithAKey(StoreConformance):
    @pytest.fixture
    def connect(self, where):
        return lambda: open_store(where, key=NEW)


@pytest.mark.parametrize("key", [[], NEW])
async def test_neither_a_value_nor_its_digest_is_in_the_database(where, key):
    async with open_store(where, key=key) as store, open_store(":memory:") as source:
        run = await fill(store)
        await write(source, "copied")
        await replicate(source, store)
        digests = {change.record.digest for change in await store.changes()}
    stored = everything_in(where)
    assert {text.encode() in stored for text in (SECRET, *digests)} == {not key}
    async with open_store(where, key=key) as store:
        await check_whole(store, run)


@pytest.mark.parametrize(
    ("written", "given", "message"),
    [(NEW, [], "no key was given"), (NEW, OLD, "wrong key"), ([], NEW, "keys rotate")],
)
async def test_a_key_that_does_not_fit_reads_and_writes_nothing(where, written, given, message):
    async with open_store(where, key=written) as store:
        await write(store, "t")
    async with open_store(where, key=given) as store:
        for call in (notes_of(store, "t"), write(store, "t"), write(store, "new"), store.threads()):
            with pytest.raises(StoreError, match=message) as caught:
                await call
            assert OLD not in str(caught.value)
            assert NEW not in str(caught.value)
    async with open_store(where, key=written) as store:
        assert [info.thread for info in await store.threads()] == ["t"]
        assert await notes_of(store, "t") == ["hello", "seen"]


async def test_reading_with_a_key_does_not_make_a_new_store_an_encrypted_one(where):
    async with open_store(where, key=NEW) as store:
        assert await store.threads() == []
    async with open_store(where) as store:
        assert await write(store, "t") == ["hello", "seen"]


def body_of(thread, position):
    return f"(SELECT body FROM stepstream_log WHERE thread = '{thread}' AND position = {position})"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (body_of("other", 2), "'t' is damaged"),
        (body_of("t", 1), "'t' is damaged"),
        ("substr(body, 1, 20)", "'t' is damaged"),
        ("substr(body, 20)", "plain row"),
    ],
)
async def test_a_body_that_was_changed_is_refused_and_harms_no_other_thread(where, body, message):
    async with open_store(where, key=NEW) as store:
        await write(store, "t")
        await store.fork("t", to="other")
    execute(where, f"UPDATE stepstream_log SET body = {body} WHERE thread = 't' AND position = 2")
    async with open_store(where, key=NEW) as store:
        with pytest.raises(StoreError, match=message):
            await notes_of(store, "t")
        assert await notes_of(store, "other") == ["hello", "seen"]
        assert await store.delete("t")


async def test_a_thread_cannot_be_given_anothers_records(where):
    async with open_store(where, key=NEW) as store:
        for thread in ("victim", "thief"):
            await write(store, thread, LONG)
    columns = "origin, digest"
    [theirs] = execute(where, f"SELECT {columns} FROM stepstream_threads WHERE thread = 'victim'")
    execute(where, "DELETE FROM stepstream_threads WHERE thread = 'victim'")
    execute(where, f"UPDATE stepstream_threads SET ({columns}) = {tuple(theirs)}")
    async with open_store(where, key=NEW) as store:
        for at in (None, 1, 2):
            with pytest.raises(StoreError, match="damaged"):
                await notebook(store).get_state("thief", at=at)


async def test_the_stage_cannot_be_changed_without_the_key(where):
    async with open_store(where, key=NEW) as store:
        await write(store, "t")
    execute(where, "UPDATE stepstream_settings SET value = replace(value, 'encrypted', 'prepared')")
    async with open_store(where, key=NEW) as store:
        with pytest.raises(StoreError, match="changed without the key"):
            await write(store, "t")


@pytest.mark.parametrize(("first", "second"), [(OLD, NEW), (OLD, []), ([], NEW)])
async def test_stores_with_different_keys_replicate(where, first, second):
    async with open_store(":memory:", key=first) as source, open_store(where, key=second) as target:
        for _ in range(2):
            await write(source, "t", LONG)
            await replicate(source, target)
            await source.prune("t")
        assert await notes_of(target, "t") == [LONG, "seen"] * 2
        assert await replicate(source, target) == 1


def test_a_key_is_taken_as_people_keep_it(tmp_path, monkeypatch):
    path, raw = tmp_path / "runs.db", base64.b64decode(NEW)
    monkeypatch.setenv("STEPSTREAM_KEY", f"{NEW}, {OLD}\n")
    with open_store(path).sync as store:
        store.write(lambda sql: None)
    for key in (raw, NEW.encode(), f"{NEW}\r\n", base64.urlsafe_b64encode(raw), (OLD, NEW)):
        with open_store(path, key=key).sync as store:
            store.write(lambda sql: None)
    with open_store(path, key=OLD).sync as store, pytest.raises(StoreError, match="wrong key"):
        store.write(lambda sql: None)


@pytest.mark.parametrize("key", ["", "hunter2", NEW[4:], f"{NEW},", [NEW, None], 7, b"\xff" * 44])
def test_a_bad_key_is_refused_and_not_shown(key):
    with pytest.raises(StoreError, match="stepstream keys new") as caught:
        open_store(":memory:", key=key)
    assert "hunter2" not in str(caught.value)
    assert NEW[4:] not in str(caught.value)
    assert caught.value.__context__ is None
