"""Programs that fork, each in its own process: `python -m tests.checkpoint.forks NAME WHERE`.

They check themselves with `assert`. A child that fails or hangs makes its parent fail.
"""

import asyncio
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing

from stepstream import StoreError, ThreadConflictError, open_store
from tests.checkpoint.worker import single, tally

SECONDS = 60
SESSIONS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() \
AND backend_type = 'client backend' AND pid <> pg_backend_pid()"

processes = multiprocessing.get_context("fork")


def fork(work, leave=os._exit):
    """Call `work` in a child. Returns a function that waits for the child, which must succeed."""

    def join():
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0

    if pid := os.fork():
        return join
    signal.alarm(SECONDS)
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    return leave(0)


def step(store, thread):
    """Add one number to the thread, and return all that it has."""
    return tally(store).sync.invoke({}, thread=thread).state.seen


def stored(where, thread):
    store = open_store(where)
    seen = tally(store).sync.get_state(thread).state.seen
    asyncio.run(store.close())
    return seen


def query(where, statement):
    import psycopg

    with psycopg.connect(where, autocommit=True) as connection:
        return connection.execute(statement).fetchall()


def is_postgres(where):
    return where.startswith("postgresql://")


def refusal(call, *arguments):
    try:
        call(*arguments)
    except (StoreError, ThreadConflictError) as error:
        return error
    raise AssertionError("It was not refused.")


def hold(store, thread):
    """Keep a run in its node, in another thread. Returns a function that lets it finish."""
    inside, go_on, results = threading.Event(), threading.Event(), []

    def node(state):
        inside.set()
        go_on.wait()
        return {"seen": [1]}

    def run():
        results.append(single(store, node).sync.invoke({}, thread=thread).status)

    def finish():
        go_on.set()
        runner.join()
        assert results == ["completed"]

    (runner := threading.Thread(target=run, daemon=True)).start()
    assert inside.wait(SECONDS)
    return finish


def outlive_parents_use(store, end_parents_use):
    """A child writes before and after `end_parents_use`, and leaves without closing its store."""
    has_written, has_ended = processes.Event(), processes.Event()

    def child():
        own = store()
        step(own, "t")
        has_written.set()
        has_ended.wait()
        step(own, "t")

    join = fork(child)
    assert has_written.wait(SECONDS)
    end_parents_use()
    has_ended.set()
    join()


def the_parent_closes_first(where):
    store = open_store(where)
    for childs_store in (lambda: store, lambda: open_store(where)):
        step(store, "t")
        outlive_parents_use(childs_store, lambda: asyncio.run(store.close()))
    assert stored(where, "t") == [1, 2, 3, 4, 5, 6]


def children_end_while_the_parent_runs(where):
    def use_and_close():
        assert isinstance(refusal(step, store, "held"), ThreadConflictError)
        step(store, "t")
        asyncio.run(store.close())

    store = open_store(where)
    finish = hold(store, "held")
    sessions = set(query(where, SESSIONS)) if is_postgres(where) else set()
    # `sys.exit` runs the exit handlers and finalizers, with whatever the child inherited.
    for work in (use_and_close, lambda: step(store, "t"), lambda: None):
        fork(work, sys.exit)()
        assert asyncio.run(open_store(where).info("held")).running
    if sessions:
        assert sessions <= set(query(where, SESSIONS))
    finish()
    assert (stored(where, "held"), stored(where, "t")) == ([1], [1, 2])


def forks_land_among_commits(where):
    def count():
        with tally(store).sync.stream({"goal": 10**9}, thread="busy") as parts:
            for part in parts:
                shown.extend(part.data["count"]["seen"])
                is_counting.set()
                if is_over.is_set():
                    return

    def child():
        step(store, "t")
        fork(lambda: step(store, "t"))()
        step(store, "t")

    store, shown = open_store(where), []
    is_counting, is_over = threading.Event(), threading.Event()
    (counter := threading.Thread(target=count, daemon=True)).start()
    for _ in range(6):
        is_counting.clear()
        assert is_counting.wait(SECONDS)
        fork(child)()
    is_over.set()
    counter.join()
    assert stored(where, "t") == list(range(1, 19))
    assert stored(where, "busy")[: len(shown)] == shown == list(range(1, len(shown) + 1))


def forks_land_in_the_first_use(where):
    """Much is imported on first use, and a module that is half imported is locked."""
    store = open_store(where)
    (first := threading.Thread(target=step, args=[store, "first"])).start()
    joins = []
    while first.is_alive() and len(joins) < 3:
        joins.append(fork(lambda: step(store, f"t{len(joins)}")))
        time.sleep(0.005)
    for number, join in enumerate(joins):
        join()
        assert stored(where, f"t{number}") == [1]
    first.join()
    assert stored(where, "first") == [1]


def the_child_takes_over_from_its_killed_parent(where):
    def parent():
        hold(store := open_store(where), "t")
        sessions = set(query(where, SESSIONS)) if is_postgres(where) else set()
        parent_id = os.getpid()
        fork(lambda: child(store, parent_id, sessions))
        os.kill(parent_id, signal.SIGKILL)

    def child(store, parent_id, sessions):
        while os.getppid() == parent_id or (sessions and sessions & set(query(where, SESSIONS))):
            time.sleep(0.01)
        if sessions:  # spares the wait for the lease, which nothing may renew
            query(where, "UPDATE stepstream_leases SET expires = now() RETURNING 1")
        while asyncio.run(store.info("t")).running:  # a process's last thread may yet be ending
            time.sleep(0.01)
        app = single(store, lambda state: {"seen": [7]})
        assert app.sync.invoke(None, thread="t").state.seen == [7]
        has_taken_over.set()

    has_taken_over = processes.Event()
    fork(parent)
    assert has_taken_over.wait(SECONDS)


def a_node_forks_workers_that_use_the_store(where):
    def work(thread):
        step(store, thread)

    def in_workers(state):
        workers = [processes.Process(target=work, args=[f"t{n}"], daemon=True) for n in range(2)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(SECONDS / 4)
        return {"seen": [worker.exitcode for worker in workers]}

    async def on_the_loop(state):
        return in_workers(state)

    store = open_store(where)
    assert single(store, in_workers).sync.invoke({}, thread="a").state.seen == [0, 0]
    assert asyncio.run(single(store, on_the_loop).invoke({}, thread="b")).state.seen == [0, 0]
    assert stored(where, "t0") == stored(where, "t1") == [1, 2]


def each_side_keeps_its_own_copy(where):
    def child():
        assert step(store, "t") == [1, 2]
        assert step(store, "t") == [1, 2, 3]
        assert not asyncio.run(store.info("held")).running

    store = open_store(where)
    step(store, "t")
    finish = hold(store, "held")
    fork(child, sys.exit)()
    finish()
    assert step(store, "t") == [1, 2]


def a_fork_does_not_wait_for_a_locked_file(where):
    store, seen = open_store(where), []
    step(store, "t")
    with closing(sqlite3.connect(where)) as other:
        other.execute("BEGIN IMMEDIATE")
        (writer := threading.Thread(target=lambda: seen.extend(step(store, "t")))).start()
        time.sleep(0.1)
        fork(lambda: None)()
    writer.join()
    assert seen == [1, 2]


def a_subprocess_leaves_the_connection_open(where):
    store = open_store(where)
    step(store, "t")
    subprocess.run(["true"], check=True)
    assert os.path.exists(f"{where}-wal")  # which the last connection removes as it closes


def the_programs_own_connection_is_inherited(where):
    def connect():
        reader = sqlite3.connect(where)
        reader.execute("SELECT 1 FROM stepstream_log").fetchall()
        return reader

    def too_late():
        has_closed.wait()
        assert "Close that connection before the fork" in str(refusal(step, store, "t"))
        reader.close()
        step(store, "t")

    store, has_closed = open_store(where), processes.Event()
    step(store, "t")
    outlive_parents_use(lambda: store, connect().close)
    assert stored(where, "t") == [1, 2, 3]
    reader = connect()
    join = fork(too_late)
    reader.close()
    has_closed.set()
    join()
    assert stored(where, "t") == [1, 2, 3, 4]


def share_pool(where, pool, store):
    """Children use `store` and a new store on `pool`, and leave the pool's sessions alone."""
    activity = SESSIONS.replace("pid", "pid, state_change", 1)
    before = set(query(where, f"{activity} AND application_name = 'pool'"))
    for childs_store in (lambda: store, lambda: open_store(pool)):
        fork(lambda: step(childs_store(), "t"))()  # noqa: B023 - it is called at once
    assert before
    assert before <= set(query(where, activity))
    assert query(where, "SELECT position FROM tenant.stepstream_threads") == [(4,)]


POOL = {"min_size": 1, "kwargs": {"autocommit": True, "application_name": "pool"}}


def a_pool_is_inherited(where):
    from psycopg_pool import ConnectionPool

    def configure(connection):
        connection.execute("SET search_path = tenant")

    with ConnectionPool(where, configure=configure, **POOL) as pool:
        pool.wait()
        share_pool(where, pool, store := open_store(pool))
        assert step(store, "t") == [1, 2, 3]


def an_async_pool_is_inherited(where):
    from psycopg_pool import AsyncConnectionPool

    async def configure(connection):
        await connection.execute("SET search_path = tenant")

    async def main():
        async with AsyncConnectionPool(where, configure=configure, open=False, **POOL) as pool:
            await pool.wait()
            share_pool(where, pool, store := open_store(pool))
            assert (await tally(store).invoke({}, thread="t")).state.seen == [1, 2, 3]

    asyncio.run(main())


def each_child_opens_the_pool(where):
    from psycopg_pool import ConnectionPool

    def child():
        with pool:
            step(store, "t")
            assert pool.get_stats()["requests_num"] > 0

    store = open_store(pool := ConnectionPool(where, open=False, **POOL))
    fork(child)()


def a_database_that_cannot_be_reset_refuses(where):
    from stepstream.checkpoint import Database, Store
    from stepstream.checkpoint.backends.sqlite import SqliteDatabase

    class Plain(SqliteDatabase):
        reset_after_fork = Database.reset_after_fork

    def child():
        assert "was in use when this process was forked" in str(refusal(step, store, "t"))

    store = Store(Plain(where))
    fork(lambda: step(store, "t"))()
    step(store, "t")
    fork(child)()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
