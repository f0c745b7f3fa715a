"""The `stepstream` command."""

import sys
from typing import NoReturn


def main() -> NoReturn:
    """The entry point. It imports nothing that `workflow check` can do without."""
    if sys.argv[1:2] == ["workflow"]:
        from stepstream.cli.workflow.quick import answer

        status = answer(sys.argv[2:])
        if status is not None:
            sys.exit(status)

    from stepstream.cli.group import run

    sys.exit(run())
