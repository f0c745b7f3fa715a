"""Gives the LangChain code below a run the run's callbacks and thread.

LangChain reads the `RunnableConfig` of a call that is given none from a context variable. Nodes
inherit the run's context variables, so setting that one reaches every model, tool and chain.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables.config import var_child_runnable_config

from stepstream.errors import GraphError
from stepstream.extend import TypePlugin, describe_value


def use_callbacks(callbacks: Any) -> AbstractContextManager[None]:
    """Give callbacks to every LangChain model, tool and chain that is called in a `with` block.

    A run's `callbacks` option does this. Use it for a graph that is served, whose runs take none.

    Args:
        callbacks: A LangChain callback handler, a list of them, or a callback manager.

    Returns:
        The context manager.

    Raises:
        GraphError: `callbacks` holds something else.

    Example:
        ```python
        app = graph.compile(around=lambda rt: use_callbacks([tracer]))
        ```
    """
    return _configured(None, _manager_of(callbacks))


class RunConfigPlugin(TypePlugin):
    """Sets LangChain's config for each run. It is loaded as soon as a program has a handler."""

    def around_run(self, thread: str | None, callbacks: Any) -> AbstractContextManager[None]:
        return _configured(thread, None if callbacks is None else _manager_of(callbacks))


def _manager_of(callbacks: Any) -> BaseCallbackManager:
    if isinstance(callbacks, BaseCallbackManager):
        return callbacks
    handlers = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    for handler in handlers:
        if not isinstance(handler, BaseCallbackHandler):
            raise GraphError(
                f"callbacks takes LangChain's callback handlers, not {describe_value(handler)}."
            )
    return BaseCallbackManager(handlers, handlers.copy())


@contextmanager
def _configured(thread: str | None, callbacks: BaseCallbackManager | None) -> Iterator[None]:
    """Add to the config that is in force, which is that of a chain or a run around this one."""
    config: Any = dict(var_child_runnable_config.get() or {})
    if callbacks is not None:
        config["callbacks"] = callbacks.merge(_manager_of(config.get("callbacks") or []))
    if thread is not None:  # tools read the first, as under LangGraph, and tracers the second
        for key in ("configurable", "metadata"):
            config[key] = {**(config.get(key) or {}), "thread_id": thread}
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        with suppress(ValueError):  # a dropped run is closed in whichever context collects it
            var_child_runnable_config.reset(token)
