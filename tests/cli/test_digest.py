import json
import os
import re
import shlex
import sysconfig

from tests.cli.conftest import ROOT

DIGEST = ("run", f"{ROOT}/examples/digest.py:graph")


def test_digests_the_standard_library_by_default(terminal):
    """It is stopped early, since the whole takes several seconds."""
    screen = terminal(*DIGEST, "--store", "demo.db")
    total = screen.expect(r"digest .* [1-9][\d,]*/([\d,]+)")[1]
    assert int(total.replace(",", "")) > 500
    file = screen.expect(r'» {"file": "(.*?)"')[1]
    assert os.path.isfile(os.path.join(sysconfig.get_path("stdlib"), file))


def test_survives_odd_files(cli, folder):
    good = {
        "bom.py": b"\xef\xbb\xbfimport os\r\n",
        "latin.py": b"# coding: latin-1\ndef caf\xe9():\n    '\\d'\n",
        "empty.py": b"",
        os.fsdecode(b"odd \xff name.py"): b"class A: pass\n",
    }
    bad = {
        "old.py": b"print 'hello'\n",
        "undeclared.py": b"x = '\xe9'\n",
        "wide.py": "x = 1".encode("utf-16"),
        "coding.py": b"# coding: nonsense\n",
        "deep.py": b"x = " + b"-" * 50_000 + b"1",
    }
    (folder / "code/folder.py").mkdir(parents=True)
    (folder / "code/dangling.py").symlink_to("nowhere")
    for name, source in (good | bad).items():
        (folder / "code" / name).write_bytes(source)
    ran = cli(*DIGEST, "--input", '{"folder": "code"}', "--store", "demo.db")
    assert {file["path"] for file in ran.state["files"] if file["problem"]} == set(bad)
    assert "Read 4 Python files, with 5 lines, 1 classes and 1 functions." in ran.state["summary"]
    assert f"messages summarize {ran.state['summary']}\n" in ran.out


def test_piped_the_demo_ends_with_its_summary(cli):
    recipe = re.search(r"^demo:.*\n\t\S*stepstream (.*)", (ROOT / "Makefile").read_text(), re.M)[1]
    words = shlex.split(recipe.replace("examples/", f"{ROOT}/examples/"))
    given = json.dumps({"folder": f"{ROOT}/examples/claims"})
    ran = cli(*words, "--input", given, "--thread", "t")
    state = cli("threads", "show", "t", "--store", "demo.db", "--json").json[0]["state"]
    assert ran.status == 0
    assert ran.out.endswith(f"messages summarize {state['summary']}\n")


def test_an_empty_folder(cli, folder):
    (folder / "code").mkdir()
    assert cli(*DIGEST, "--input", '{"folder": "code"}').state["summary"].startswith("Read 0 ")


def test_killed_halfway_it_continues_without_redoing_finished_files(spawn, terminal, cli, folder):
    names = {f"{index:03}.py" for index in range(160)}
    (folder / "code").mkdir()
    for name in names:
        (folder / "code" / name).write_text("import os\n")
    stored = (*DIGEST, "--store", "demo.db", "--thread", "t")
    # The other half prints more than a pipe holds, so the child cannot finish before the kill.
    child = spawn(*stored, "--input", '{"folder": "code"}', "--json", "--modes", "updates,tasks")
    finished = set()
    while len(finished) < len(names) // 2:
        part = json.loads(child.stdout.readline())
        if part["type"] == "updates" and part["node"] == "digest":
            finished.add(part["task"].rpartition(":")[2])
    child.kill()
    child.wait()
    assert cli("threads", "fork", "t", "--to", "copy", "--store", "demo.db").status == 0

    parts = cli(*stored, "--continue", "--json", "--modes", "tasks,values").json
    started = {part["namespace"][0].removeprefix("digest:") for part in parts if part["namespace"]}
    assert started
    assert not started & finished
    assert [file["path"] for file in parts[-1]["data"]["files"]] == sorted(names)

    screen = terminal(*DIGEST, "--store", "demo.db", "--thread", "copy", "--continue")
    screen.expect("✓ digest .* 160/160")
    screen.expect("Completed")
    assert "summarize\nRead 160 Python files" in screen.text
