"""A package that exports lazily gives at run time exactly what it shows to a type checker."""

import ast
import importlib

import pytest

from tests import ROOT

SOURCES = [ROOT / "stepstream/extend.py", *(ROOT / "stepstream").rglob("__init__.py")]
LAZY = [path for path in SOURCES if "lazy_exports(" in path.read_text()]


@pytest.mark.parametrize("path", LAZY, ids=lambda path: str(path.relative_to(ROOT)))
def test_the_table_and_the_imports_agree(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    [checked] = [n for n in nodes if isinstance(n, ast.If) and isinstance(n.test, ast.Name)]
    [table] = [ast.literal_eval(node) for node in nodes if isinstance(node, ast.Dict)]
    imported = {(each.module, alias.name) for each in checked.body for alias in each.names}
    assert imported == {(home, name) for home, names in table.items() for name in names.split()}

    parts = path.relative_to(ROOT).with_suffix("").parts
    package = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    for home, name in imported:
        assert getattr(package, name) is getattr(importlib.import_module(home), name)
    assert all(hasattr(package, name) for name in getattr(package, "__all__", ()))
