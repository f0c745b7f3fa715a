"""Lists the public names, for the API reference and for the test that they are documented.

It reads the source and imports none of it, so building the docs needs none of the extras.
"""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Each module at the top of the package is public if it has an `__all__`. So are these below them.
_INNER_MODULES = ["stepstream.llm.langchain", "stepstream.runs.temporal"]

# The docs show these names, though their modules have no `__all__`.
_SINGLE_NAMES = {
    "stepstream.llm.chat": ["observe_models"],
    "stepstream.otel": ["Tracing"],
    "stepstream.workflow.unattended": ["compile_workflow"],
}

SUPPORTING_TYPES = [
    "stepstream.engine.api.options.RunOptions",
    "stepstream.engine.api.sync.BlockingGraph",
    "stepstream.engine.api.blocking_stream.BlockingStream",
    "stepstream.engine.scheduler.runtime.BlockingRuntime",
    "stepstream.llm.chat.BlockingModel",
    "stepstream.modes.parts.Part",
    "stepstream.checkpoint.listing.Listing",
    "stepstream.checkpoint.sync.BlockingStore",
    "stepstream.runs.sync.BlockingRuns",
]
"""Classes that public calls take or give, and that users have no need to import."""


def public_names() -> dict[str, list[str]]:
    """The names that users may import, by module, in the order of the modules' names."""
    package = ROOT / "stepstream"
    top = [path.stem for path in package.glob("[!_]*") if path.suffix == ".py" or path.is_dir()]
    modules = ["stepstream", *(f"stepstream.{name}" for name in top), *_INNER_MODULES]
    exported = {module: _exports(module) for module in modules}
    names = _SINGLE_NAMES | {module: found for module, found in exported.items() if found}
    return dict(sorted(names.items()))


def _exports(module: str) -> list[str]:
    """The `__all__` of a module, which is empty if it has none."""
    path = ROOT.joinpath(*module.split("."))
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    for statement in ast.parse(source.read_text()).body:
        match statement:
            case ast.Assign(targets=[ast.Name("__all__")], value=names):
                return list(ast.literal_eval(names))
    return []
