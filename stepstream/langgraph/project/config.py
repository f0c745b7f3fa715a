"""Reads `langgraph.json`, and refuses a key that this server would have to ignore at some risk."""

import json
import logging
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from stepstream.errors import StepstreamError

log = logging.getLogger("stepstream.server")

Minutes = Annotated[float, Meta(gt=0, le=50_000_000)]

_FOR_THE_IMAGE = (
    "$schema", "_INTERNAL_docker_tag", "api_version", "base_image", "dockerfile_lines",
    "image_distro", "keep_pkg_tools", "node_version", "pip_config_file", "pip_installer",
    "python_version", "ui_config",
)  # fmt: skip
_LARGEST_FILE = 1_000_000


class ConfigError(StepstreamError):
    """A fault in `langgraph.json`, at a place such as `http.app`."""

    def __init__(self, file: Path, place: str, cause: str) -> None:
        super().__init__(f"{file}, {place}: {cause}" if place else f"{file}: {cause}")


class Section(Struct, forbid_unknown_fields=True, frozen=True):
    """An object in the file. The attributes of each have the names and meanings of its keys."""


class GraphEntry(Section, frozen=True):
    path: str
    description: str | None = None


class Index(Section, frozen=True):
    embed: str
    dims: Annotated[int, Meta(gt=0)] | None = None
    fields: list[str] | None = None


class ItemTtl(Section, frozen=True):
    default_ttl: Minutes | None = None
    refresh_on_read: bool = True
    sweep_interval_minutes: Minutes | None = None
    omit_expired: bool = True
    """Expired items are always left out."""


class StoreSection(Section, frozen=True):
    index: Index | None = None
    ttl: ItemTtl | None = None
    path: Any = None


class ThreadTtl(Section, frozen=True):
    strategy: Literal["delete", "keep_latest"] = "delete"
    default_ttl: Minutes | None = None
    sweep_interval_minutes: Minutes | None = None
    sweep_limit: int | None = None


class Checkpointer(Section, frozen=True):
    ttl: ThreadTtl | None = None
    backend: str = "default"
    path: Any = None
    serde: Any = None


class AuthSection(Section, frozen=True):
    path: str
    disable_studio_auth: bool = False
    """No request is ever let past `authenticate` for coming from Studio."""
    cache: Any = None
    """Every request is authenticated afresh."""
    openapi: Any = None


class Cors(Section, frozen=True):
    allow_origins: list[str] = []
    allow_origin_regex: str | None = None
    allow_methods: list[str] = field(default_factory=lambda: ["*"])
    allow_headers: list[str] = field(default_factory=lambda: ["*"])
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600


class HeaderPatterns(Section, frozen=True):
    """LangGraph's documentation has each of these keys with and without its last letter."""

    includes: list[str] | None = None
    excludes: list[str] | None = None
    include: list[str] | None = None
    exclude: list[str] | None = None


class Http(Section, frozen=True):
    app: str | None = None
    cors: Cors | None = None
    mount_prefix: str = ""
    configurable_headers: HeaderPatterns | None = None
    middleware_order: Literal["auth_first", "middleware_first"] = "middleware_first"
    enable_custom_route_auth: bool = False
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_meta: bool = False
    # The rest turn off what this server never does.
    disable_mcp: bool = False
    disable_a2a: bool = False
    disable_ui: bool = False
    disable_webhooks: bool = False
    logging_headers: HeaderPatterns | None = None


class Source(Section, frozen=True):
    kind: str = "uv"
    root: str = "."
    package: str | None = None


class Config(Section, frozen=True):
    graphs: dict[str, str | GraphEntry]
    dependencies: list[str] = []
    source: Source | None = None
    env: str | dict[str, str | int | float | bool] | None = None
    store: StoreSection = StoreSection()
    checkpointer: Checkpointer = Checkpointer()
    auth: AuthSection | None = None
    http: Http = Http()
    encryption: Any = None
    priority: Any = None
    ui: Any = None
    webhooks: Any = None
    """A run that asks for a webhook is refused, so none is ever sent."""


def read_config(file: Path) -> Config:
    """Read and check the file. This imports none of the app. Raises `ConfigError`."""
    given = _parse(file)
    if not isinstance(given, dict):
        raise ConfigError(file, "", 'It must hold an object, such as {"graphs": {...}}.')
    try:
        config = msgspec.convert(_known_keys(file, given), Config)
    except msgspec.ValidationError as error:
        raise _located(file, given, str(error)) from None
    for place, cause in _refusals(config).items():
        raise ConfigError(file, place, cause)
    for name in ("priority", "ui"):
        if getattr(config, name):
            log.warning("%s, %s: This server has no such feature, and goes on without.", file, name)
    return config


def _parse(file: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        made: dict[str, Any] = {}
        for key, value in pairs:
            if key in made:
                raise ConfigError(file, key, "This key is there twice. Keep one.")
            made[key] = value
        return made

    try:
        with file.open("rb") as opened:
            content = opened.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise ConfigError(file, "", f"It has more than {_LARGEST_FILE:,} bytes.")
        return json.loads(content, object_pairs_hook=without_repeats)
    except OSError as error:
        raise ConfigError(file, "", f"It cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigError(file, place, f"This is not JSON. {_syntax_fault(error)}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(file, f"line {line}", "This is not UTF-8. Save it as that.") from None
    except RecursionError:
        raise ConfigError(file, "", "It is nested too deep.") from None


def _syntax_fault(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return "Remove the comment."
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "Remove the comma before the closing bracket."
    if "escape" in error.msg:
        return "Write a path with / in the place of each backslash."
    return f"{error.msg.removesuffix(' at')}."


def _known_keys(file: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The keys that mean something here. One that looks like a slip for such a key is an error."""
    known = Config.__struct_fields__
    for key in given.keys() - {*known, *_FOR_THE_IMAGE}:
        for meant in get_close_matches(key.strip().lower(), known, 1, 0.7):
            raise ConfigError(file, key, f"There is no such key. Did you mean {meant!r}?")
        if "auth" in key.lower() or key in Http.__struct_fields__:
            raise ConfigError(file, key, "There is no such key. Put it in `auth` or `http`.")
        log.warning("%s, %s: There is no such key, so it is ignored.", file, key)
    return {key: value for key, value in given.items() if key in known and value is not None}


def _located(file: Path, given: dict[str, Any], message: str) -> ConfigError:
    """msgspec's complaint, with the key that it leaves out of a path through a dict."""
    cause, _, path = message.partition(" - at `$")
    place = path.strip(".`")
    section, has_key, rest = place.partition("[...]")
    if has_key:
        for key, value in given[section].items():
            try:
                msgspec.convert({"graphs": {}, section: {key: value}}, Config)
            except msgspec.ValidationError:
                return ConfigError(file, f"{section}.{key}{rest}", f"{cause}.")
    return ConfigError(file, place, f"{cause}.")


def _refusals(config: Config) -> dict[str, str]:
    """What is wrong with a file of the right shape, by place."""
    saver, cors, found = config.checkpointer, config.http.cors, {}
    if not config.graphs:
        found["graphs"] = 'There is none. Add one, such as {"agent": "./agent.py:graph"}.'
    if config.encryption:
        found["encryption"] = (
            "This server does not call an Encryption. It encrypts with the key in STEPSTREAM_KEY, "
            "so set that and remove this."
        )
    for place, is_own in (
        ("checkpointer", saver.path or saver.backend != "default"),
        ("store.path", config.store.path),
    ):
        if is_own:
            found[place] = "This server keeps everything in its --store. Remove this."
    if saver.serde:
        found["checkpointer.serde"] = (
            "This server takes the serializer from the checkpointer that a graph is compiled with. "
            "Set it there, and remove this."
        )
    if saver.ttl and saver.ttl.strategy != "delete":
        found["checkpointer.ttl.strategy"] = (
            'This server has only "delete". For old checkpoints, use `stepstream threads prune`.'
        )
    if not re.fullmatch(r"(/[^/{}?#]+)*/?", config.http.mount_prefix):
        found["http.mount_prefix"] = 'It must be a path, such as "/api".'
    try:
        re.compile((cors and cors.allow_origin_regex) or "")
    except re.error as error:
        found["http.cors.allow_origin_regex"] = f"This is no regular expression: {error}."
    return found
