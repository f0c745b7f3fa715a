"""What a run of a hosted app is asked to do, by whom, and the config that LangGraph gets for it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Send
from msgspec import Struct, ValidationError, convert

from stepstream.runs import InputError

StreamMode = Literal[
    "values", "updates", "custom", "messages", "messages-tuple", "tasks", "checkpoints", "debug",
    "tools",
]  # fmt: skip

_PLAIN_OPTIONS = ("tags", "recursion_limit", "max_concurrency", "run_name")
_RESERVED_KEYS = frozenset({"thread_id", "run_id", "graph_id", "assistant_id"})
_RESERVED_PREFIXES = ("__", "checkpoint_", "langgraph_auth")


class User(Mapping[str, Any]):
    """An authenticated user, as LangGraph's `BaseUser`. Its fields are keys and attributes alike.

    Args:
        fields: JSON values, with `identity` among them. They may have `permissions`,
            `display_name`, `is_authenticated`, and whatever else authentication has found.
    """

    identity: str
    display_name: str
    permissions: Sequence[str]
    is_authenticated: bool

    def __init__(self, fields: Mapping[str, Any]) -> None:
        defaults = {"display_name": fields["identity"], "permissions": [], "is_authenticated": True}
        self._fields = {**defaults, **fields}
        for name in ("identity", *defaults):  # `isinstance` with a protocol looks for these
            setattr(self, name, self._fields[name])

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["_fields"][name]
        except KeyError:
            raise AttributeError(f"The user has no field {name!r}.") from None

    def __repr__(self) -> str:
        return f"User({self.identity!r})"


class Checkpoint(Struct, frozen=True, omit_defaults=True):
    """Names one of LangGraph's checkpoints in a thread.

    Attributes:
        checkpoint_id: Its id, or None for the namespace's latest.
        checkpoint_ns: The namespace of its subgraph. The root's is empty.
        checkpoint_map: For a subgraph's checkpoint, the id in each namespace down to its own.
    """

    checkpoint_id: str | None = None
    checkpoint_ns: str | None = ""
    checkpoint_map: dict[str, str] | None = None


class Goto(Struct, frozen=True):
    """A `Send`, as LangGraph's clients write it."""

    node: str
    input: Any = None


class RunCommand(Struct, frozen=True, omit_defaults=True):
    """LangGraph's `Command`, as its clients write it.

    Attributes:
        resume: The answer to the only open interrupt, or answers by the interrupts' ids.
        update: The fields to write, as an object or as pairs.
        goto: The nodes to run, each a name or `{"node": ..., "input": ...}`.
    """

    resume: Any = None
    update: dict[str, Any] | list[tuple[str, Any]] | None = None
    goto: str | Goto | list[str | Goto] | None = None

    def with_resume(self, resume: Any) -> Command[Any] | None:
        """LangGraph's own, with `resume` for its answers. None if it would do nothing.

        Args:
            resume: Takes the place of the attribute.
        """
        targets = self.goto if isinstance(self.goto, list) else [self.goto] if self.goto else []
        goto = [Send(to.node, to.input) if isinstance(to, Goto) else to for to in targets]
        if resume is None and not goto and not self.update:
            return None
        return Command(update=self.update or None, resume=resume, goto=goto)


class Request(Struct, frozen=True, omit_defaults=True):
    """What a run of a hosted app is to do. All of it is JSON, and may come from a client.

    Attributes:
        input: The graph's input. With neither this nor `command`, the thread is continued.
        command: Takes the place of `input`.
        config: Its `configurable`, `metadata`, `tags`, `recursion_limit`, `max_concurrency` and
            `run_name` count. The keys for the user, the thread and LangGraph's insides are dropped.
        context: The graph's context. Its keys are in `configurable` too. If there is none, the
            graph gets the keys of `configurable` that its context schema has.
        checkpoint: Where to start. The thread's latest checkpoint is the same as none.
        stream_mode: The modes whose events the journal keeps. `"messages"` and `"messages-tuple"`
            both give the events of the second.
        stream_subgraphs: Whether it keeps the events of subgraphs too.
        interrupt_before: The nodes to stop before, or `"*"`.
        interrupt_after: The nodes to stop after, or `"*"`.
        metadata: Goes into the config's metadata, and so into the checkpoints'.
        durability: When LangGraph stores its checkpoints. By default, while the next step runs.
        run_id: The id by which LangGraph knows the run. It must be new. By default one is made.
        assistant_id: What the config says of the assistant. By default, the app's name.
    """

    input: Any = None
    command: RunCommand | None = None
    config: dict[str, Any] = {}
    context: dict[str, Any] | None = None
    checkpoint: Checkpoint | None = None
    stream_mode: tuple[StreamMode, ...] = ("values",)
    stream_subgraphs: bool = False
    interrupt_before: list[str] | Literal["*"] | None = None
    interrupt_after: list[str] | Literal["*"] | None = None
    metadata: dict[str, Any] = {}
    durability: Literal["sync", "async", "exit"] | None = None
    run_id: str | None = None
    assistant_id: str | None = None


def checked_request(data: Any) -> Request:
    """The request that parsed JSON stands for. Raises `InputError`, which names what is wrong."""
    try:
        request = convert(data, Request)
    except ValidationError as error:
        raise InputError(f"The request does not fit: {error}.") from None
    for key in ("configurable", "metadata"):
        if not isinstance(request.config.get(key) or {}, dict):
            raise InputError(f"The request's config.{key} must be an object.")
    return request


def _unreserved(given: Mapping[str, Any] | None) -> dict[str, Any]:
    return {
        key: value
        for key, value in (given or {}).items()
        if key not in _RESERVED_KEYS and not key.startswith(_RESERVED_PREFIXES)
    }


def user_keys(user: User | None) -> dict[str, Any]:
    """The keys of `configurable` that tell an app who is calling."""
    if user is None:
        return {}
    return {
        "langgraph_auth_user": user,
        "langgraph_auth_user_id": user.identity,
        "langgraph_auth_permissions": list(user.permissions),
    }


def config_for(request: Request, name: str, thread: str | None, user: User | None) -> Any:
    """The config for `request`, without its checkpoint. Only `user` can say who is calling."""
    given = request.config
    ids = {"thread_id": thread, "run_id": request.run_id, "graph_id": name}
    ids["assistant_id"] = request.assistant_id or name
    known = {key: id for key, id in ids.items() if id is not None}
    configurable = _unreserved(given.get("configurable"))
    configurable |= _unreserved(request.context) | known
    configurable |= user_keys(user)
    metadata = _unreserved(given.get("metadata"))
    metadata |= _unreserved(request.metadata) | known
    # LangGraph would take any other key for one of `configurable`.
    options = {key: given[key] for key in _PLAIN_OPTIONS if given.get(key) is not None}
    return options | {"configurable": configurable, "metadata": metadata}


def context_for(request: Request, schema: type | None) -> dict[str, Any] | None:
    """The context for `request`, in a graph whose context has this schema."""
    if request.context is not None:
        return _unreserved(request.context)
    if schema is None:
        return None
    fields = {name for cls in schema.__mro__ for name in getattr(cls, "__annotations__", ())}
    given = _unreserved(request.config.get("configurable"))
    return {name: value for name, value in given.items() if name in fields}


def at_checkpoint(config: RunnableConfig, checkpoint: Checkpoint | None) -> RunnableConfig:
    """`config`, pointing at `checkpoint` if there is one."""
    if checkpoint is None:
        return config
    named = {key: getattr(checkpoint, key) for key in checkpoint.__struct_fields__}
    place = {key: value for key, value in named.items() if value} | {
        "checkpoint_ns": checkpoint.checkpoint_ns or ""
    }
    return {**config, "configurable": {**config["configurable"], **place}}
