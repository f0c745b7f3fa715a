"""`stepstream workflow run`, and the graph under it."""

import json
import re
import shlex
import signal

import pytest

from stepstream.workflow import WorkflowError
from stepstream.workflow.unattended import compile_workflow
from tests.cli.conftest import spawn as spawn, terminal as terminal
from tests.workflow.running import (
    AWKWARD,
    LINGER,
    lifeline,
    node,
    save,
    sh,
    workflow as workflow,
    writes,
)

LOG = 'printf "%s\\n" "$1" >> log'
LOG_NODE = sh(LOG, "{node}")
FORK = {"pick": node("left", "right"), "left": node(), "right": node()}


def log(project):
    return (project / "log").read_text().splitlines()


def fan(project, items, each=LOG, name="default"):
    project.mkdir(parents=True, exist_ok=True)
    (project / "items").write_text(json.dumps(items))
    nodes = {
        "list": node(script='echo list >> log; cp items "$STEPSTREAM_RESULT"'),
        "each": node("sum", script=each),
        "sum": node(script="echo sum >> log"),
    }
    save(project, nodes, name, finish=["sum"])


def offered(outcome):
    """The arguments of the command that was printed last."""
    return shlex.split(outcome.err.splitlines()[-1])[2:]


def answer(workflow, outcome, text):
    assert outcome.status == 3, outcome.err
    return workflow(*(word.replace("=JSON", f"={text}") for word in offered(outcome)))


async def run(project, **options):
    app = compile_workflow("default", project, **options)
    return (await app.invoke({"run_dir": "r"})).state.completed


async def test_branches_run_together_and_join_once(tmp_path):
    wait_for_all = 'touch "at-$1"; until [ -e at-a -a -e at-b -a -e at-c ]; do sleep 0.01; done'
    fan(tmp_path, ["a", "b", " ", "a", "c"], wait_for_all)
    assert await run(tmp_path, jobs=3, timeout=30) == ["list", "each:a", "each:b", "each:c", "sum"]
    assert log(tmp_path) == ["list", "sum"]


async def test_jobs_limits_the_commands_at_once(tmp_path):
    fan(tmp_path, list("abcd"), "mkdir busy && sleep 0.01 && rmdir busy")
    assert len(await run(tmp_path, jobs=1)) == 6


async def test_output_streams_as_whole_lines_while_the_command_runs(tmp_path):
    script = r"printf 'one\r\n\303'; until [ -e seen ]; do sleep 0.01; done; printf '\251\nend'"
    save(tmp_path, {"talk": node(script=f"{script}; echo oh >&2")})
    seen = []
    async for part in compile_workflow("default", tmp_path).stream({"run_dir": ""}, modes="custom"):
        (tmp_path / "seen").touch()
        seen.append(part.data)
    seen.remove({"stderr": "oh"})
    assert seen == [{"stdout": "one"}, {"stdout": "é"}, {"stdout": "end"}]


async def test_a_command_chooses_and_can_loop(tmp_path):
    script = f"if [ -e mended ]; then {writes({'next': 'ship'})}; else {writes('mend')}; fi"
    nodes = {
        "test": node("mend", "ship", script=script),
        "mend": node("test", script="touch mended"),
        "ship": node(),
    }
    save(tmp_path, nodes)
    assert await run(tmp_path) == ["test", "mend", "test", "ship"]


async def test_wait_for_narrows_the_way(tmp_path):
    save(tmp_path, {"a": node("c", "b"), "b": node("c"), "c": node(waitFor=["a", "b"])})
    assert await run(tmp_path) == ["a", "b", "c"]


async def test_a_fan_out_can_be_repeated(tmp_path):
    again = f"if [ -e twice ]; then {writes('end')}; else touch twice; {writes('list')}; fi"
    nodes = {
        "list": node(script=writes({"items": ["a"], "template": "each", "join": "sum"})),
        "each": node(),
        "sum": node("list", "end", script=again),
        "end": node(),
    }
    save(tmp_path, nodes)
    assert await run(tmp_path) == ["list", "each:a", "sum"] * 2 + ["end"]


@pytest.mark.parametrize(("tools", "ran"), [(["workflow_run_node"], ["a"]), ([], ["a", "b"])])
def test_the_shared_runner_runs_where_an_agent_could_run_it(tmp_path, workflow, tools, ran):
    save(tmp_path, {"a": node("b", tools=tools), "b": node(tools=[])}, runner=LOG_NODE)
    assert workflow("run").status == 0
    assert log(tmp_path) == ran


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (writes({"next": "lef"}), "Did you mean 'left'"),
        (writes({"next": "pick"}), "does not lead to 'pick'"),
        (writes({"nxt": "left"}), "Did you mean 'next'"),
        (writes({"next": "left", "items": ["a"]}), "either"),
        (writes({"items": [1]}), r"Expected `str`, got `int` - at `\$.items\[0\]`"),
        (writes({"items": ["a"]}), 'Name the "template"'),
        (writes({"items": ["a"], "template": "left"}), 'Name the "join"'),
        (writes({"items": [], "template": "left", "join": "right"}), "at least one item"),
        ('echo left > "$STEPSTREAM_RESULT"', "JSON is malformed"),
    ],
)
def test_a_wrong_choice_fails_and_its_command_runs_again(tmp_path, workflow, script, message):
    save(tmp_path, FORK | {"pick": node("left", "right", script=script)})
    failed = workflow("run")
    assert failed.status == 2
    assert re.search(message, failed.err)
    save(tmp_path, FORK | {"pick": node("left", "right", script=writes("right"))})
    assert workflow(*offered(failed)).state["completed"] == ["pick", "right"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"a": node("z"), "b": node(), "z": node(waitFor=["b"])}, "until these are complete: b"),
        ({"a": node(), "z": node()}, "leads nowhere and is not a finish node"),
        (
            {"a": node(script=writes(["x"])), "b": node("z", script=writes("a")), "z": node()},
            "can only go on to its join",
        ),
        (
            {"a": node(script=writes(["x"])), "b": node("z"), "z": node(waitFor=["b:y"])},
            "until these are complete: b:y",
        ),
    ],
)
async def test_a_run_that_cannot_reach_its_finish_fails(tmp_path, nodes, message):
    save(tmp_path, nodes, finish=["z"])
    with pytest.raises(WorkflowError, match=message):
        await run(tmp_path)


def test_it_asks_for_the_next_node_without_repeating_the_command(tmp_path, workflow):
    save(tmp_path, FORK, runner=LOG_NODE)
    asked = workflow("run", "--json")
    assert asked.json[-1]["data"][0]["schema"]["enum"] == ["left", "right"]
    assert answer(workflow, asked, '"up"').status == 2
    assert answer(workflow, asked, '"right"').status == 0
    assert log(tmp_path) == ["pick", "right"]


def test_it_asks_for_items_until_they_can_be_used(tmp_path, workflow):
    nodes = {"list": node(tools=["workflow_fanout"]), "each": node("sum"), "sum": node()}
    save(tmp_path, nodes, runner=LOG_NODE)
    again = answer(workflow, workflow("run", "--jobs", 1), "[]")
    assert "at least one item" in again.err
    assert answer(workflow, again, '["a", "b"]').status == 0
    assert log(tmp_path) == ["each:a", "each:b", "sum"]


def test_on_a_terminal_it_shows_the_output_and_asks(tmp_path, terminal):
    save(tmp_path, FORK, runner=sh('echo "hello from $1"', "{node}"))
    screen = terminal("workflow", "run", "--project", tmp_path)
    screen.expect("hello from pick")
    screen.expect('one of "left", "right"')
    screen.type("left\n")
    screen.expect("hello from left")
    assert screen.finish() == 0


def test_awkward_names_stay_whole_and_choose_no_path(tmp_path, workflow):
    project, name = tmp_path / "a/b/project", "it's: a name"
    fan(project, AWKWARD, name=name)
    outcome = workflow("run", name, "--project", project, "--jobs", 1, "--id", "../../x")
    assert log(project) == ["list", *AWKWARD, "sum"]
    assert outcome.state["run_dir"].startswith(f"{project}/.pi/runs/it_s__a_name-")
    made = {path for path in tmp_path.rglob("*") if project / ".pi" not in (path, *path.parents)}
    assert made == {
        project.parent.parent,
        project.parent,
        project,
        project / "items",
        project / "log",
    }
    assert workflow("run", "../x", "--project", project).status == 2


def test_only_the_branch_that_failed_runs_again(tmp_path, workflow):
    fan(tmp_path, list("abc"), f'{LOG}; [ "$1" != a -o -e mended ] || {{ echo why >&2; exit 9; }}')
    failed = workflow("run", "--jobs", 3)
    assert failed.status == 2
    assert re.search(r"'each:a' exited with status 9.*\nwhy\n", failed.err, re.DOTALL)
    (tmp_path / "mended").touch()
    assert workflow("run").status == 0
    assert sorted(log(tmp_path)) == ["a", "a", "b", "c", "list", "sum"]


def test_a_timeout_fails_the_run(tmp_path, workflow):
    save(tmp_path, {"slow": node(script="sleep 600")})
    outcome = workflow("run", "--timeout", 0.05, "--loop", "trio")
    assert outcome.status == 2
    assert "'slow' ran past its timeout" in outcome.err
    assert "above 0" in workflow("run", "--timeout", "nan").err


@pytest.mark.parametrize(
    ("number", "status", "loop"),
    [(signal.SIGKILL, -9, "asyncio"), (signal.SIGINT, 130, "trio")],
)
def test_a_killed_run_continues_where_it_was(tmp_path, workflow, spawn, number, status, loop):
    fan(tmp_path, list("abc"), f'{LOG}; if [ "$1" = b -a -e lifeline ]; then {LINGER}; fi')
    with lifeline(tmp_path) as line:
        child = spawn("workflow", "run", "--jobs", "1", "--modes", "updates", "--loop", loop)
        line.wait_until_held()
        child.send_signal(number)
        line.wait_until_dropped()
    assert child.wait() == status
    continued = workflow("run", "--jobs", 1)
    assert (continued.status, "Continuing" in continued.err) == (0, True)
    assert log(tmp_path) == ["list", "a", "b", "b", "c", "sum"]


def test_a_finished_run_or_restart_starts_anew(tmp_path, workflow):
    save(tmp_path, {"first": node("pick"), **FORK}, runner=LOG_NODE)
    assert "no unfinished run" in workflow("run", "--continue").err
    workflow("run", "--run-dir", "one")
    assert "pass --restart" in workflow("run", "--run-dir", "two").err
    done = answer(workflow, workflow("run", "--run-dir", "two", "--restart"), '"left"')
    assert done.state == {"run_dir": str(tmp_path / "two"), "completed": ["first", "pick", "left"]}
    assert workflow("run").status == 3
    assert log(tmp_path) == ["first", "pick", "first", "pick", "left", "first", "pick"]


def test_projects_that_share_a_store_keep_their_own_runs(tmp_path, workflow):
    for name in ("one", "two"):
        save(tmp_path / name, FORK, runner=LOG_NODE)
        assert workflow("run", "--project", name, "--store", "shared.db").status == 3
        assert log(tmp_path / name) == ["pick"]
