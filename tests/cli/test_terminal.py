import re
import signal

import pytest

pytestmark = pytest.mark.slow

SHOW_CURSOR, HIDE_CURSOR = b"\x1b[?25h", b"\x1b[?25l"


def test_shows_tasks_progress_and_text_while_they_run(terminal, folder):
    screen = terminal("run", "flows.py:nested")
    for shown in ("first half", "each .* 0/2", "each:0/gate", "each:1/gate", "at the gate"):
        screen.expect(shown)
    (folder / "open").touch()
    screen.expect(r"✓ each .* 2/2")
    screen.expect(r'Completed(.|\n)*log +\["through", "through"\]')
    assert screen.finish() == 0


def test_the_result_has_no_private_field(terminal):
    screen = terminal("run", "flows.py:letter")
    assert screen.finish() == 0
    for shown in ("a node's own print", "kind regards", "✓ greet", "✓ sign", "hello world"):
        assert shown in screen.text
    assert "hunter2" not in screen.text


def test_drawing_does_not_grow_with_the_number_of_parts(terminal):
    screen = terminal("run", "flows.py:flooding")
    assert screen.finish() == 0
    assert "» 99999" in screen.text
    assert screen.text.count("\n") < 2000


def test_every_part_of_a_mode_that_was_asked_for_is_printed(terminal):
    screen = terminal("run", "flows.py:flooding", "--modes", "custom")
    assert screen.finish() == 0
    assert re.findall(r"custom flood (\d+)", screen.text) == list(map(str, range(100_000)))


def test_a_wide_fan_out_is_one_bar(terminal):
    screen = terminal("run", "flows.py:wide")
    assert screen.finish() == 0
    screen.expect("✓ each .* 5,000/5,000")
    assert screen.text.count("\n") < 2000


@pytest.mark.parametrize(("graph", "status"), [("nasty", 0), ("nasty_failure", 1)])
def test_text_is_neither_markup_nor_escapes(terminal, graph, status):
    screen = terminal("run", f"flows.py:{graph}", "--thread", "[/x]", "--store", ":memory:")
    assert screen.finish() == status
    assert screen.text.count(r"[bold]x[/nope] :smile: \x1b]0;title\x07\x1b[2J\x9b2J") >= 2
    assert not re.search(rb"\x1b\]|\x1b\[2J|\x07|\xc2\x9b", screen.raw)
    assert "ExceptionGroup" not in screen.text


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_ctrl_c_gives_the_terminal_back(terminal, loop):
    screen = terminal("run", "flows.py:endless", "--store", "runs.db", "--loop", loop)
    thread = screen.expect(r"thread (\w+)\n")[1]
    screen.expect("» more")
    screen.child.send_signal(signal.SIGINT)
    assert screen.finish() == 130
    screen.expect("■ chatter")
    screen.expect(f"--thread {thread} --continue")
    assert screen.raw.rfind(SHOW_CURSOR) > screen.raw.rfind(HIDE_CURSOR)


def test_asks_until_each_answer_fits(terminal):
    screen = terminal("run", "flows.py:asking", "--store", "runs.db")
    for prompt, typed in [
        (r"Ship it\?\nAnswer \(y/n\): ", ""),
        (r"\(y/n\): ", "perhaps"),
        (r"Error: (.|\n)*\(y/n\): ", "y"),
        (r'one of .*"small".*: ', "small"),
        (r"'day'\nAnswer .*: ", "soon"),
        (r"Error: (.|\n)*Answer .*: ", "2024-02-29"),
    ]:
        screen.expect(prompt)
        screen.type(f"{typed}\n")
    assert screen.finish() == 0
    assert "True small Thursday" in screen.text


def test_a_question_can_be_left_for_later(terminal):
    stored = ("run", "flows.py:asking", "--store", "runs.db", "--thread", "t")
    screen = terminal(*stored)
    screen.expect(r"\(y/n\): ")
    screen.type("n\n")
    screen.expect("one of .*: ")
    screen.type("\x04")
    assert screen.finish() == 3
    screen.expect(r"--answer \w+=JSON")

    screen = terminal(*stored, "--continue")
    screen.expect("one of .*: ")
    screen.child.send_signal(signal.SIGINT)
    assert screen.finish() == 130
