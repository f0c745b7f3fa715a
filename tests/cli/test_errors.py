import socket
import sqlite3
from contextlib import closing

import pytest

from stepstream.cli.display.text import without_password

LETTER = ("run", "flows.py:letter")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("run", "flows.py"), "FILE:NAME"),
        (("run", "flow.py:letter"), "flow.py does not exist"),
        (("run", "./:letter"), "is a folder"),
        (("draw", "no.such:letter"), "no module 'no.such'"),
        (("run", "flows.py:leter"), "Did you mean 'letter'?"),
        (("run", "flows.py:State"), "not a StateGraph"),
        ((*LETTER, "--modes", "values,update"), "Did you mean 'updates'?"),
        ((*LETTER, "--modes", "checkpoints"), "--store runs.db"),
        ((*LETTER, "--thread", "t"), "--store runs.db"),
        ((*LETTER, "--continue"), "needs --thread"),
        ((*LETTER, "--continue", "--input", "{}"), "Pick one"),
        ((*LETTER, "--answer", "abc"), "ID=JSON"),
        ((*LETTER, "--answer", "a=1", "--answer", "a=2"), "answered twice"),
        ((*LETTER, "--input", '{\n  "name": }'), "line 2, column 11"),
        ((*LETTER, "--input", '{"name": "a", "name": "b"}'), "'name' appears twice"),
        ((*LETTER, "--input", '{"name": NaN}'), "JSON has no NaN"),
        ((*LETTER, "--input", "[" * 100_000), "nested too deep"),
        ((*LETTER, "--input", "null"), "must be a JSON object"),
        ((*LETTER, "--input", "in.json"), "write @in.json"),
        ((*LETTER, "--input", "@in.json"), "in.json cannot be read"),
        (("threads", "list"), "--store"),
        (("walk",), "No such command"),
        ((), "Commands:"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_usage(cli, args, message):
    ran = cli(*args)
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((*LETTER, "--input", '{"nmae": "x"}'), "Did you mean 'name'?"),
        ((*LETTER, "--input", '{"day": "soon"}'), "does not fit 'day'"),
        ((*LETTER, "--store", "."), "is a folder"),
        ((*LETTER, "--store", "flows.py"), "not a stepstream store"),
        (("run", "flows.py:mistyped"), "Did you mean 'name'?"),
        (("run", "flows.py:asking"), "pass --store runs.db"),
    ],
)
def test_our_errors_have_no_traceback(cli, args, message):
    ran = cli(*args)
    assert ran.status == 1
    assert message in ran.err
    assert "Traceback" not in ran.err


@pytest.mark.parametrize(
    ("graph", "function", "message"),
    [
        ("failing", "divide", "Raised by node 'divide' in step 2."),
        ("fussy", "refuse", "no writes today"),
        ("broken_pipe", "break_pipe", "the node's own socket"),
    ],
)
def test_a_traceback_starts_at_the_users_code(cli, folder, graph, function, message):
    ran = cli("run", f"flows.py:{graph}")
    assert ran.status == 1
    [frame] = [line for line in ran.err.splitlines() if line.startswith("  File")]
    assert str(folder / "flows.py") in frame
    assert frame.endswith(f"in {function}")
    assert message in ran.err


def test_json_ends_with_the_error_part(cli):
    ran = cli("run", "flows.py:failing", "--json")
    assert (ran.status, ran.json[-1]["data"]["kind"]) == (1, "ZeroDivisionError")


@pytest.mark.parametrize("target", ["bad.py:graph", "bad:graph"])
@pytest.mark.parametrize(
    ("source", "message", "frames"),
    [
        ("import not_installed", "ModuleNotFoundError", 1),
        ("def (", "SyntaxError", 1),
        ("raise SystemExit(0)", "exited while it was imported", 0),
        ("import stepstream\nstepstream.StateGraph(int)", "bad.py, line 2", 0),
    ],
)
def test_a_file_that_fails_to_import(cli, folder, target, source, message, frames):
    (folder / "bad.py").write_text(source)
    ran = cli("run", target)
    assert ran.status == 1
    assert message in ran.err
    assert ran.err.count('  File "') == frames


@pytest.mark.parametrize(
    "args",
    [
        ("threads", "list", "--store", "typo.db"),
        ("threads", "show", "t", "--store", "typo.db"),
        ("threads", "history", "t", "--store", "typo.db"),
        ("threads", "delete", "t", "--store", "typo.db"),
        ("replicate", "typo.db", "copy.db"),
        (*LETTER, "--store", "typo.db", "--thread", "t", "--continue"),
    ],
)
def test_a_missing_store_is_not_created(cli, folder, args):
    ran = cli(*args)
    assert ran.status == 1
    assert "no store at typo.db" in ran.err
    assert not list(folder.glob("*.db*"))


def test_another_programs_database_is_left_untouched(cli, folder):
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE theirs (x)")
    before = (folder / "other.db").read_bytes()
    assert "another program's database" in cli(*LETTER, "--store", "other.db").err
    assert (folder / "other.db").read_bytes() == before


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:hunter2@db/runs", "postgresql://me@db/runs"),
        ("postgresql://me:hun ter@2/@db:5/runs", "postgresql://me@db:5/runs"),
        ("postgresql://db/runs?password=hunter2&x=1", "postgresql://db/runs?password=&x=1"),
        ("postgresql://me@db:5/runs", "postgresql://me@db:5/runs"),
    ],
)
def test_a_password_is_never_echoed(cli, url, shown):
    assert without_password(url) == shown
    assert f"({shown})" in cli("draw", "flows.py:letter", url).err


def test_connection_keywords_are_not_echoed_as_a_path(cli):
    ran = cli("threads", "list", "--store", "dbname=runs password=hunter2")
    assert ran.status == 1
    assert "hunter2" not in ran.err


def test_an_unreachable_database_hides_its_password(cli):
    with socket.socket() as deaf:  # bound, so that nothing else can listen there
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/runs"
        ran = cli("threads", "list", "--store", url)
    assert ran.status == 1
    assert "hunter2" not in ran.out + ran.err
    assert "Traceback" not in ran.err
