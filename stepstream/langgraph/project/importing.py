"""Sets up the environment and the import path that an app expects, and imports what it names."""

import os
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from dotenv import dotenv_values
from msgspec import json

from stepstream.errors import add_note, did_you_mean
from stepstream.langgraph.project.config import Config, ConfigError, log

_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")


def _path_in(file: Path, given: str) -> Path:
    """A path in the file, which may have been written on Windows, is relative to the file."""
    return (file.parent / given.strip().replace("\\", "/")).resolve()


def set_environment(file: Path, config: Config) -> None:
    """Put the app's `env` into this process's environment, over what is there."""
    given: Any = config.env or {}
    if isinstance(given, str):
        path = _path_in(file, given)
        if not path.exists():  # it is seldom checked in, and a deployment has variables instead
            log.warning("%s, env: There is no %s, so no variables are set.", file, path)
            return
        try:
            given = dotenv_values(path, encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError(file, "env", f"{path} is not UTF-8. Save it as that.") from None
    for name, value in given.items():
        if value is None:
            continue
        try:
            os.environ[name] = value if isinstance(value, str) else json.encode(value).decode()
        except (ValueError, OSError) as error:
            raise ConfigError(file, "env", f"{name!r} cannot be set: {error}.") from None


class Importer:
    """Imports an app's code as if its local `dependencies` had been installed."""

    def __init__(self, file: Path, config: Config) -> None:
        self._file = file
        folders = [file.parent.resolve(), *self._local_folders(config)]
        self._roots = list(dict.fromkeys(root for each in folders for root in _roots_of(each)))
        sys.path[:0] = [str(root) for root in self._roots if str(root) not in sys.path]

    def _local_folders(self, config: Config) -> Iterator[Path]:
        if config.source is not None:
            yield _path_in(self._file, config.source.root)
        for at, given in enumerate(config.dependencies):
            if given.strip().startswith((".", "/")):  # any other is a package to be installed
                path = _path_in(self._file, given)
                if not path.exists():
                    raise ConfigError(self._file, f"dependencies[{at}]", f"There is no {path}.")
                if path.is_dir():
                    yield path

    def load(self, place: str, target: str) -> Any:
        """The object at `./file.py:name` or `package.module:name`, which the key `place` has."""
        source, _, name = (part.strip() for part in target.rpartition(":"))
        if source.endswith(_JAVASCRIPT):
            raise ConfigError(self._file, place, "This server runs no JavaScript.")
        if not source or not name.isidentifier():
            cause = f'Name a file and a variable, such as "./agent.py:graph", not {target!r}.'
            raise ConfigError(self._file, place, cause)
        is_module = all(map(str.isidentifier, source.split("."))) and not source.endswith(".py")
        path = _path_in(self._file, source)
        if not is_module and not (path.is_file() and path.suffix == ".py"):
            raise ConfigError(self._file, place, f"There is no Python file {path}.")
        try:
            module = import_module(source) if is_module else self._import_file(path)
        except ModuleNotFoundError as error:
            cause = f"{error}. Install what the app depends on where stepstream is installed."
            raise ConfigError(self._file, place, cause) from error
        except Exception as error:
            add_note(error, f"It was imported for `{place}` in {self._file}.")
            raise
        if not hasattr(module, name):
            hint = did_you_mean(name, [each for each in vars(module) if not each.startswith("_")])
            raise ConfigError(self._file, place, f"{source} has no {name!r}. {hint}")
        return getattr(module, name)

    def _import_file(self, path: Path) -> ModuleType:
        """Under the name by which the app's other modules know it, so that it runs only once."""
        above = [root for root in self._roots if path.is_relative_to(root)]
        for root in sorted(above, key=lambda root: (_is_package(root), -len(root.parts))):
            names = path.relative_to(root).with_suffix("").parts
            if not any("." in name for name in names) and _leads_to(names[0], root):
                return import_module(".".join(names).removesuffix(".__init__"))
        name = "_".join(Path(os.path.relpath(path, self._roots[0])).parts).replace(".", "_")
        if name not in sys.modules:
            spec = spec_from_file_location(name, path)
            assert spec is not None
            assert spec.loader is not None
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _leads_to(name: str, root: Path) -> bool:
    """Whether importing a top-level name gives what is in `root`, and not another of that name."""
    loaded = sys.modules.get(name)
    spec = PathFinder.find_spec(name) if loaded is None else loaded.__spec__
    if spec is None:
        return False
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(Path(place).parent == root for place in places)


def _roots_of(folder: Path) -> Iterator[Path]:
    """The folders from which a project's top-level packages would be installed."""
    yield folder
    if _is_package(folder):
        yield folder.parent
    for name in ("src", *_declared_roots(folder)):
        if (folder / name).is_dir():
            yield (folder / name).resolve()


def _declared_roots(folder: Path) -> list[str]:
    """Where `pyproject.toml` tells setuptools that the packages are."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        tool = tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig"))["tool"]
        found = tool["setuptools"].get("packages")
        roots = list(found["find"]["where"]) if isinstance(found, dict) else []
        mapped = tool["setuptools"].get("package-dir", {}).items()
        return roots + [str(Path(at).parent) if name else at for name, at in mapped]
    return []
