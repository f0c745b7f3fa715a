"""The docs' Python examples run, a page at a time, and their links lead somewhere."""

import ast
import re
import subprocess
import sys

import pytest

from tests import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python( notest)?\n(.*?)^```$", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!https?://|#)([^)#\s]+)")

# Runs the blocks that it is given as arguments in one namespace, as a notebook would.
RUNNER = """
import ast, asyncio, inspect, sys, __main__

async def _run_blocks(page, *blocks):
    for block in blocks:
        code = compile(block, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if code.co_flags & inspect.CO_COROUTINE:
            await eval(code, vars(__main__))
        else:
            await asyncio.to_thread(eval, code, vars(__main__))

asyncio.run(_run_blocks(*sys.argv[1:]))
"""


def blocks_of(page, runnable):
    """Each block, padded so that a traceback gives its line in the page."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, found.start(2)) + found[2]
        for found in BLOCK.finditer(text)
        if (found[1] is None) == runnable
    ]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks_of(p, True)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    command = [sys.executable, "-c", RUNNER, str(page), *blocks_of(page, runnable=True)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_other_examples_compile_and_links_resolve(page):
    for block in blocks_of(page, runnable=False):
        compile(block, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []
