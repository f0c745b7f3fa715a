"""Chooses how a request reaches its provider: by which API, and with which options."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import structs

from stepstream.llm.chat import Request
from stepstream.llm.messages import Message
from stepstream.llm.output import Output
from stepstream.llm.providers import ollama, responses_request
from stepstream.llm.providers.call import Api, Call
from stepstream.llm.providers.endpoint import Endpoint
from stepstream.llm.providers.quirks import Quirks

Via = Literal["direct", "litellm"]

# What an OpenAI-compatible server takes as it is. Any other option is litellm's to translate.
PLAIN_OPTIONS = frozenset(
    {
        "extra_body",
        "extra_headers",
        "frequency_penalty",
        "logit_bias",
        "max_completion_tokens",
        "max_tokens",
        "parallel_tool_calls",
        "presence_penalty",
        "prompt_cache_key",
        "reasoning_effort",
        "response_format",
        "safety_identifier",
        "seed",
        "service_tier",
        "stop",
        "store",
        "temperature",
        "tool_choice",
        "top_p",
        "user",
        "verbosity",
    }
)


def is_direct(endpoint: Endpoint, via: Via | None, options: Mapping[str, Any]) -> bool:
    """Whether a call with these options can do without litellm."""
    if via is not None:
        return via == "direct"
    if not endpoint.is_direct:
        return False
    quirks = endpoint.quirks("direct")
    if "response_format" in options and not quirks.streams_output:
        return False  # litellm asks for such a reply in one piece
    others = options.keys() - PLAIN_OPTIONS
    return not others or (quirks.has_ollama_api and others <= ollama.OWN_OPTIONS)


def plan_call(
    endpoint: Endpoint,
    via: Via | None,
    request: Request,
    options: dict[str, Any],
    idle_timeout: float | None,
) -> Call:
    """Decide how to make `request`. It contacts nothing."""
    quirks = endpoint.quirks("direct")
    messages, output = request.messages, request.output
    if output is not None:
        # Many servers enforce a format from the first token, which leaves no way to call a tool.
        is_enforced = not request.tools or quirks.calls_tools_under_output
        options = {name: value for name, value in options.items() if name != "response_format"}
        if is_enforced:
            options["response_format"] = _response_format(output, quirks)
        if not is_enforced or quirks.output_format != "json_schema":
            messages = _with_schema(messages, output)
    options = _with_limit_as(quirks.limit_option, options)
    api: Api
    if is_direct(endpoint, via, options):
        api = _direct_api(endpoint, quirks, structs.replace(request, messages=messages), options)
        options = quirks.adapt_options(options)
    else:
        api, quirks = "litellm", endpoint.quirks("litellm")
    wants_json = output is not None
    return Call(endpoint, api, quirks, messages, request.tools, options, wants_json, idle_timeout)


def _direct_api(
    endpoint: Endpoint, quirks: Quirks, request: Request, options: Mapping[str, Any]
) -> Api:
    if endpoint.named_api is not None:
        return "responses" if endpoint.named_api == "responses" else "chat_completions"
    if quirks.has_ollama_api and ollama.is_needed(request, options):
        return "ollama"
    has_effort = options.get("reasoning_effort", "none") != "none"
    wants_responses = {
        "never": False,
        "with_tools_and_effort": bool(request.tools) and has_effort,
        "with_tools": bool(request.tools),
        "always": True,
    }[quirks.responses]
    if wants_responses and responses_request.can_take(request.messages, options):
        return "responses"
    return "chat_completions"


def _response_format(output: Output, quirks: Quirks) -> dict[str, Any]:
    if quirks.output_format == "json_object":
        return {"type": "json_object"}
    schema = {"name": output.name, "schema": output.schema, "strict": output.is_strict}
    return {"type": "json_schema", "json_schema": schema}


def _with_schema(messages: Sequence[Message], output: Output) -> list[Message]:
    """The conversation with an instruction that tells the model the schema of its answer."""
    instruction = (
        "Your final answer must be one JSON object, with no other text, that fits this JSON "
        f"Schema: {json.dumps(output.schema, ensure_ascii=False)}"
    )
    first, *rest = messages
    if first.role != "system":
        return [Message("system", instruction), first, *rest]
    if not first.is_text_only:
        return [first, Message("system", instruction), *rest]
    # Some chat templates allow only one system message.
    return [structs.replace(first, content=f"{first.content}\n\n{instruction}"), *rest]


def _with_limit_as(name: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with the limit on tokens under `name`, whichever name it was given under."""
    if name is None:
        return options
    other = "max_tokens" if name == "max_completion_tokens" else "max_completion_tokens"
    renamed = dict(options)
    if other in renamed:
        renamed.setdefault(name, renamed.pop(other))
    return renamed
