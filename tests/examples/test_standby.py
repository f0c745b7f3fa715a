import subprocess
import sys

from tests import ROOT

EXAMPLE = ROOT / "examples" / "standby.py"


def test_the_standby_finishes_the_order_and_repeats_nothing():
    done = subprocess.run([sys.executable, "-W", "error", EXAMPLE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "primary: reserving the lamp",
        "primary: charging the card",
        "primary: the machine hangs",
        "standby: shipping the lamp",
        "order-1 is completed: reserved, paid, shipped",
    ]
