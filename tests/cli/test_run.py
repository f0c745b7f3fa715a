import json
import shlex
import signal
import subprocess
import sys

import pytest

from tests.cli.flows import NASTY

STORED = ("--store", "runs.db", "--thread", "t")


def offered(stderr):
    """The arguments of the command on the last line."""
    program, *args = shlex.split(stderr.splitlines()[-1])
    assert program == "stepstream"
    return args


@pytest.mark.parametrize("target", ["flows.py:letter", "flows.py:compiled", "flows:letter"])
def test_runs_a_graph_from_a_file_or_module(cli, target):
    ran = cli("run", target)
    assert ran.status == 0
    assert ran.out.splitlines() == [
        'custom greet {"greeting": "world"}',
        "messages sign kind regards",
        'result {"name": "world", "day": null, "log": ["hello world", "bye"], "secret": ""}',
    ]


def test_json_prints_only_parts(cli):
    ran = cli("run", "flows.py:letter", "--json", "--store", "runs.db")
    assert [(part["type"], part["node"]) for part in ran.json] == [
        ("updates", "greet"),
        ("updates", "sign"),
    ]
    assert ran.err == "a node's own print\n"


def test_every_mode_can_be_printed(cli):
    modes = {"values", "updates", "custom", "messages", "checkpoints", "tasks", "debug"}
    args = ("run", "flows.py:letter", "--store", ":memory:", "--modes", ", ".join(modes))
    assert {part["type"] for part in cli(*args, "--json").json} == modes
    assert {line.split()[0] for line in cli(*args).out.splitlines()} == modes | {"thread", "result"}


def test_input_is_converted_to_the_declared_types(cli):
    ran = cli("run", "flows.py:letter", "--input", '{"day": "2024-02-29"}')
    assert ran.state["log"][-1] == "on a Thursday"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_input_file_as_windows_saves_it(cli, folder, encoding):
    (folder / "in.json").write_bytes('{\r\n"name": "Zoë"\r\n}\r\n'.encode(encoding))
    assert cli("run", "flows.py:letter", "--input", "@in.json").state["name"] == "Zoë"


def test_input_from_standard_input(spawn):
    child = spawn("run", "flows.py:letter", "--input", "-", stdin=subprocess.PIPE)
    assert "hello pipe" in child.communicate('{"name": "pipe"}')[0]


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_runs_on_the_chosen_loop(cli, loop):
    assert cli("run", "flows.py:loop_name", "--loop", loop).state["name"].startswith(loop)


def test_a_failed_attempts_message_is_not_printed(cli):
    ran = cli("run", "flows.py:stumbling")
    assert "draft 2" in ran.out
    assert "draft 1" not in ran.out


def test_a_pause_prints_the_command_that_continues(cli):
    paused = cli(
        "run", "flows.py:letter", "--store", "my runs.db", "--thread", "it's $(me)", "--steps", 1
    )
    assert paused.status == 3
    assert "Paused (steps) before sign." in paused.err
    resumed = cli(*offered(paused.err))
    assert resumed.status == 0
    assert resumed.state["log"] == ["hello world", "bye"]


def test_a_shell_reads_back_any_thread_id(cli):
    thread = f"é\n'{NASTY}"
    paused = cli("run", "flows.py:letter", "--store", "runs.db", "--thread", thread, "--steps", 0)
    assert "\x1b" not in paused.out + paused.err
    script = f'stepstream() {{ printf %s "$6"; }}; {paused.err.splitlines()[-1]}'
    assert subprocess.check_output(["bash", "-c", script]).decode() == thread


def test_answers_in_a_script(cli):
    ran = cli("run", "flows.py:asking", *STORED, "--json")
    for answer in ("true", '"large"', '"2024-02-29"'):
        assert ran.status == 3
        [question] = ran.json[-1]["data"]
        assert offered(ran.err)[-2:] == ["--answer", f"{question['id']}=JSON"]
        ran = cli(*offered(ran.err)[:-1], f"{question['id']}={answer}")
    assert ran.status == 0
    assert ran.json[-1]["data"] == {"approve": {"log": ["True large Thursday"]}}


def test_a_wrong_answer_leaves_the_question_open(cli):
    [question] = cli("run", "flows.py:asking", *STORED, "--json").json[-1]["data"]
    refused = cli("run", "flows.py:asking", *STORED, "--answer", f"{question['id']}=7")
    assert refused.status == 1
    assert "boolean" in refused.err
    assert question["id"] in cli("run", "flows.py:asking", *STORED, "--continue").err


def test_new_input_on_a_waiting_thread_needs_abandon(cli):
    cli("run", "flows.py:asking", *STORED)
    refused = cli("run", "flows.py:letter", *STORED)
    assert refused.status == 1
    assert "--abandon" in refused.err
    assert cli("run", "flows.py:letter", *STORED, "--abandon").status == 0


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_ctrl_c_prints_the_command_that_continues(spawn, cli, folder, loop):
    child = spawn("run", "flows.py:gated", "--store", "runs.db", "--loop", loop)
    assert any("at the gate" in line for line in child.stdout)
    child.send_signal(signal.SIGINT)
    _, stderr = child.communicate()
    assert child.returncode == 130
    assert "Traceback" not in stderr
    (folder / "open").touch()
    resumed = cli(*offered(stderr))
    assert resumed.state["log"] == ["hello world", "through"]
    assert "greeting" not in resumed.out


def test_a_closed_pipe_ends_the_run_quietly(spawn):
    child = spawn("run", "flows.py:endless", "--json", "--modes", "custom", "--store", "runs.db")
    assert json.loads(child.stdout.readline())["data"] == "more"
    child.stdout.close()
    assert child.stderr.read() == ""
    assert child.wait() == 3


@pytest.mark.parametrize("flags", [(), ("--json", "--modes", "custom,messages,values")])
def test_control_characters_are_written_out(cli, flags):
    ran = cli("run", "flows.py:nasty_failure", *flags)
    assert "[bold]x[/nope]" in ran.out
    assert "[bold]x[/nope]" in ran.err
    assert not set("\x1b\x07\x9b") & set(ran.out + ran.err)
    assert not flags or ran.json[1]["data"] == NASTY


def test_a_file_in_a_package_can_import_its_neighbours(cli, folder):
    (folder / "shop").mkdir()
    (folder / "shop/__init__.py").touch()
    (folder / "flows.py").rename(folder / "shop/parts.py")
    (folder / "shop/app.py").write_text("from .parts import letter")
    assert cli("run", "shop/app.py:letter").status == 0


@pytest.mark.parametrize("name", ["my flow.v2.py", "json.py"])
def test_a_file_may_have_any_name(cli, folder, name):
    (folder / "flows.py").rename(folder / name)
    assert cli("run", f"{name}:letter").status == 0
    assert sys.modules["json"] is json


def test_draw_prints_only_mermaid(cli, folder):
    from tests.cli.flows import nested

    (folder / "noisy.py").write_text("from flows import nested\nprint('loading')")
    assert cli("draw", "noisy.py:nested").out.strip() == nested.compile().mermaid().strip()


def test_help_imports_no_subcommand():
    command = [sys.executable, "-X", "importtime", "-m", "stepstream.cli", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "replicate" in ran.stdout
    imported = {line.split()[-1] for line in ran.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"rich", "anyio", "msgspec", "stepstream.engine"}
