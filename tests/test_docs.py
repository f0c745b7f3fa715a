"""The docs' Python examples run, a page at a time, and their links and paths lead somewhere."""

import ast
import re
import subprocess
import sys

import pytest

from tests import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python( notest)?\n(.*?)^```$", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!https?://|#)([^)#\s]+)")
PACKAGE = ROOT / "stepstream"
# A path from the repository's root, anywhere on a page, or from the package's, as a span of code.
ROOT_PATH = re.compile(r"(?<![\w/.~-])(?:stepstream|tests|tools|examples|benchmarks)/[\w./-]*[\w/]")
PACKAGE_PATH = re.compile(r"`(\w+/[\w/]*(?:\.py)?)`")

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


def missing_paths(text):
    missing = [path for path in ROOT_PATH.findall(text) if not (ROOT / path).exists()]
    for path in PACKAGE_PATH.findall(text):
        is_in_package = (PACKAGE / path.split("/")[0]).is_dir()
        if is_in_package and not (PACKAGE / path).exists():
            missing.append(path)
    return missing


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_paths_that_a_page_names_exist(page):
    assert missing_paths(page.read_text()) == []


def test_a_path_that_has_gone_is_noticed():
    text = "Run examples/gone.py:graph. See `engine/gone/`, `modes/parts.py` and `openai/any`."
    assert missing_paths(text) == ["examples/gone.py", "engine/gone/"]
