"""`Model`: a chat model at a provider."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib import import_module
from math import inf
from types import ModuleType
from typing import Any

from msgspec import structs

from stepstream.engine import is_seconds
from stepstream.errors import did_you_mean, missing_extra
from stepstream.extend import describe_value
from stepstream.llm.chat import ChatModel, Request
from stepstream.llm.messages import Message
from stepstream.llm.providers.endpoint import Endpoint
from stepstream.llm.providers.failures import ProviderFailure
from stepstream.llm.providers.routes import PLAIN_OPTIONS, Via, is_direct, plan_call
from stepstream.llm.reply import Reply

_MODULES = {"direct": "direct", "litellm": "via_litellm"}
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls")
_REFUSED_OPTIONS = {
    ("api_base", "api_key", "cache_markers", "fallback", "idle_timeout", "via"): (
        "Give it to Model(), not to chat."
    ),
    ("tools", "output", "quiet", "tags", "messages"): "Give it to chat, not to Model().",
    ("base_url",): "Use api_base.",
    ("fallbacks",): "Use fallback.",
    ("model",): "Make another Model.",
    ("n",): "A call gives one reply, so make several.",
    ("stream", "stream_options"): "A reply always streams. To hide it, use quiet=True.",
    ("timeout",): "Use idle_timeout, or the node's timeout.",
    ("max_retries", "num_retries"): "Use the node's Retry, which also discards a failed try.",
}


class Model(ChatModel):
    """A chat model at a provider. One `Model` serves any number of event loops and threads.

    Args:
        name: "provider/model", as litellm spells it.
        api_base: The URL of the provider's API, if it is not the usual one.
        api_key: The key. By default it comes from the provider's environment variable.
        fallback: A model, or several, to try in turn if this one raises a `ModelError`.
        via: "direct" or "litellm". By default an OpenAI-compatible provider is read directly, and
            any other through litellm.
        idle_timeout: The seconds for which a provider may send nothing before the call has failed.
            None waits for ever.
        cache_markers: Whether to send the messages' prompt-cache markers. A model that takes none
            refuses a message that has one, unless this is False.
        **options: Options that go with every call, such as `temperature`.

    Raises:
        ValueError: `name`, `via` or `idle_timeout` has a value that cannot be used.
        TypeError: An option is misspelt or does not belong here, or `api_key` or `fallback` is of
            the wrong type.
        StepstreamError: The "llm" extra is not installed.

    Example:
        ```python
        model = Model("openai/gpt-4o-mini", temperature=0, fallback=Model("openai/gpt-4o"))
        reply = await model.chat("Say hello.")
        ```
    """

    def __init__(
        self,
        name: str,
        *,
        api_base: str | None = None,
        api_key: str | None = None,
        fallback: ChatModel | Iterable[ChatModel] = (),
        via: Via | None = None,
        idle_timeout: float | None = 300.0,
        cache_markers: bool = True,
        **options: Any,
    ) -> None:
        if not isinstance(name, str) or not name.rpartition("/")[2]:
            raise ValueError(f"A model's name is like 'openai/gpt-4o-mini', not {name!r}.")
        if not isinstance(api_key, str | None):
            raise TypeError(f"api_key must be a string, not a {type(api_key).__name__}.")
        if idle_timeout is not None and not (is_seconds(idle_timeout) and 0 < idle_timeout < inf):
            raise ValueError(f"idle_timeout must be seconds or None, not {idle_timeout!r}.")
        self.name = name
        self.fallback = _checked_fallback(fallback)
        self._endpoint = Endpoint(name, api_base, api_key)
        self._via = _checked_via(via, self._endpoint)
        self._idle_timeout = idle_timeout
        self._cache_markers = cache_markers
        self.options = _checked_options(options)
        # Imported now, so that a first call does not hold up its event loop for it.
        _module_for("direct" if is_direct(self._endpoint, via, options) else "litellm")

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    async def generate(self, request: Request, reply: Reply) -> None:
        """Make one request to the provider. Programs call `chat`, which calls this.

        Args:
            request: What the model is asked.
            reply: Where the reply is written as it arrives.

        Raises:
            ModelError: The provider gave no whole reply. The error holds no key.
        """
        options = self._options_for(request)
        if not self._cache_markers:
            request = structs.replace(request, messages=list(map(_unmarked, request.messages)))
        call = plan_call(self._endpoint, self._via, request, options, self._idle_timeout)
        reply.server = self._endpoint.server
        try:
            await _module_for("litellm" if call.api == "litellm" else "direct").generate(
                call, reply
            )
        except ProviderFailure as failure:
            error = failure.as_error(self._endpoint, options)
        else:
            return
        raise error  # out here it has no `__context__`, through which a key could be reached

    def _options_for(self, request: Request) -> dict[str, Any]:
        options = self.options | _checked_options(request.options)
        unusable = () if request.tools else _TOOL_OPTIONS  # providers refuse them without tools
        return {k: v for k, v in options.items() if v is not None and k not in unusable}


def _unmarked(message: Message) -> Message:
    layout = tuple(structs.replace(slot, cache=False) for slot in message.layout)
    return structs.replace(message, cache=False, layout=layout)


def _module_for(via: Via) -> ModuleType:
    try:
        return import_module(f"stepstream.llm.providers.{_MODULES[via]}")
    except ModuleNotFoundError as error:
        raise missing_extra("Model", "llm") from error


def _checked_fallback(given: Any) -> tuple[ChatModel, ...]:
    models = (
        tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    )
    for model in models:
        if not isinstance(model, ChatModel):
            raise TypeError(f"fallback takes models, as Model(name), not {describe_value(model)}.")
    return models


def _checked_via(via: Via | None, endpoint: Endpoint) -> Via | None:
    if via is not None and via not in _MODULES:
        raise ValueError(f"via cannot be {via!r}. {did_you_mean(via, _MODULES)}")
    if via == "direct" and not endpoint.is_direct and endpoint.api_base is None:
        raise ValueError(
            f"via='direct' needs the api_base of an OpenAI-compatible server for "
            f"{endpoint.name!r}, since its provider is not known to be one."
        )
    return via


def _checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options.keys() - PLAIN_OPTIONS:
        for names, advice in _REFUSED_OPTIONS.items():
            if name in names:
                raise TypeError(f"{name} is not an option here. {advice}")
        # Providers have options of their own, so only a near miss is surely a mistake.
        known = [*PLAIN_OPTIONS, "api_base", "api_key", "idle_timeout", "output", "tools"]
        if close := get_close_matches(name, known, n=1, cutoff=0.88):
            raise TypeError(f"A model has no option {name!r}. Did you mean {close[0]!r}?")
    return dict(options)
