"""One Ctrl-C stops a run in a real process, frees its thread, and raises `KeyboardInterrupt`."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def read_line(child):
    """The child's next line, or "" if it had to be killed for want of one."""
    watchdog = threading.Timer(10, child.kill)
    watchdog.start()
    try:
        return child.stdout.readline().strip()
    finally:
        watchdog.cancel()


@pytest.mark.parametrize("call", ["invoke", "stream", "unread"])
@pytest.mark.parametrize("loop", ["asyncio", "trio", "sync"])
def test_ctrl_c_stops_a_run_that_sleeps_is_busy_or_is_blocked_in_a_thread(loop, call):
    program = Path(__file__).with_name("interrupted.py")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, program, loop], text=True, **pipes) as child:
        try:
            for kind, first in [("sleeping", "cleaned up, "), ("busy", ""), ("blocked", "")]:
                print(call, kind, file=child.stdin, flush=True)
                assert read_line(child) == "ready"
                child.send_signal(signal.SIGINT)
                assert read_line(child) == f"{first}KeyboardInterrupt, completed", kind
            _, errors = child.communicate(timeout=15)
        finally:
            child.kill()
    assert (child.returncode, errors) == (0, "")


@pytest.mark.parametrize("call", ["invoke", "stream"])
def test_under_trio_it_is_a_keyboard_interrupt_wherever_it_lands(call):
    command = [sys.executable, "-m", "tests.engine.streams.interrupted_anywhere", call]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=90)
    assert done.stdout == "KeyboardInterrupt\n", done.stderr
