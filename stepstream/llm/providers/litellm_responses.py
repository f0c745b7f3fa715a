"""Takes over a call that litellm decides to send to a Responses API.

Left alone, litellm lets the provider store the conversation, and loses whatever Chat Completions
has no field for, such as the text of reasoning and compaction items. So litellm supplies only the
address, the credentials and the options. The conversation is written, and the reply read, as on
the direct route.

litellm's choice depends on the model, its options and litellm's version, and it has no hook for
it. So two methods of its translator are wrapped. They act only within a call of ours.

Importing this module imports litellm.
"""

from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from functools import cache
from itertools import dropwhile, takewhile
from typing import Any

import msgspec
from litellm.completion_extras import responses_api_bridge
from litellm.utils import ProviderConfigManager

from stepstream.errors import message_of
from stepstream.llm.providers.call import Call
from stepstream.llm.providers.failures import ProviderFailure
from stepstream.llm.providers.litellm_raw import hook, missing_hook
from stepstream.llm.providers.responses_events import ResponsesEvent
from stepstream.llm.providers.responses_request import ENCRYPTED_REASONING, input_items

Json = dict[str, Any]

_current: ContextVar["Takeover | None"] = ContextVar("stepstream_responses", default=None)


class Takeover:
    """Watches the call that the current task is about to make through litellm.

    Attributes:
        was_asked: Whether litellm has chosen a Responses API.
        is_active: Whether the provider has one, so that the call has been taken over.
        failure: Why that API cannot be sent the conversation. litellm disguises what is raised.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._whole_response: Any = None
        self.was_asked = False
        self.is_active = False
        self.failure: ProviderFailure | None = None
        _install()
        _current.set(self)

    async def events(self, stream: Any) -> AsyncGenerator[ResponsesEvent]:
        """The provider's own events, in place of the chunks of litellm's `stream`."""
        if self._whole_response is not None:  # from a model that does not stream
            yield _event({"type": "response.completed", "response": _json(self._whole_response)})
            return
        events = hook(await hook(stream, "fetch_stream")(), "streaming_response")
        try:
            async for event in events:
                yield _event(_json(event))
        except Exception as error:
            if hasattr(error, "status_code"):  # the provider's own error, in litellm's class
                raise
            raise ProviderFailure("was cut off during its reply", message_of(error)) from None

    def mend_request(self, request: Json, provider: Any, model: str) -> None:
        """Change the arguments with which litellm is about to call the API."""
        self.was_asked = True
        config = ProviderConfigManager.get_provider_responses_api_config(provider, model)
        if config is None:  # litellm has no such API for it, and goes back to Chat Completions
            return
        if "input" not in request:
            raise missing_hook("input")
        call, supported = self._call, config.get_supported_openai_params(model)
        # litellm knows where each provider takes the opening system messages.
        opening = takewhile(lambda item: item.get("role") == "system", request["input"])
        rest = dropwhile(lambda message: message.role == "system", call.messages)
        request["input"] = [*opening, *input_items(rest, call)]
        if "store" in supported and request.get("store") is None:
            request["store"] = False
        if "include" in supported and call.quirks.encrypts_reasoning:
            request["include"] = sorted({*(request.get("include") or ()), ENCRYPTED_REASONING})
        self.is_active = True

    def keep_response(self, response: Any) -> None:
        """Keep a response that came in one piece."""
        self._whole_response = response


@cache
def _install() -> None:
    translator = hook(responses_api_bridge, "transformation_handler")
    write: Callable[..., Json] = hook(translator, "transform_request")
    read: Callable[..., Any] = hook(translator, "transform_response")

    def transform_request(*args: Any, **kwargs: Any) -> Json:
        request, takeover = write(*args, **kwargs), _current.get()
        if takeover is not None:
            provider = kwargs["litellm_params"]["custom_llm_provider"]
            try:
                takeover.mend_request(request, provider, kwargs["model"])
            except ProviderFailure as failure:
                takeover.failure = failure
                raise
        return request

    def transform_response(*args: Any, **kwargs: Any) -> Any:
        if takeover := _current.get():
            takeover.keep_response(kwargs["raw_response"])
        return read(*args, **kwargs)

    translator.transform_request = transform_request
    translator.transform_response = transform_response


def _json(value: Any) -> Json:
    """litellm's classes have a None for each field that the provider left out."""
    fields: Json = value.model_dump(mode="json", exclude_none=True, warnings=False)
    return fields


def _event(fields: Json) -> ResponsesEvent:
    return msgspec.convert(fields, ResponsesEvent, strict=False)
