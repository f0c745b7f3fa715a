"""A type checker narrows parts, and knows the user's state type."""

import subprocess
import sys
from pathlib import Path

from tests import ROOT

HERE = Path(__file__).parent


def test_mypy_agrees_with_every_claim_in_typed_usage():
    command = ["mypy", "--strict", "--follow-imports=silent", str(HERE / "typed_usage.py")]
    checked = subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
