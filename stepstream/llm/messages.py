"""Chat messages, and the forms in which callers may give one."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeGuard, get_args

from msgspec import ValidationError, convert, field, json

from stepstream.errors import did_you_mean
from stepstream.extend import TypePlugin, adapted, describe_value, register_plugin
from stepstream.llm.pydantic_fields import PydanticField

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

Role = Literal["system", "user", "assistant", "tool"]

_ROLE_ALIASES = {"developer": "system", "human": "user", "ai": "assistant"}
# Keys of OpenAI's replies that hold nothing which a later request needs.
_IGNORED_KEYS = frozenset({"annotations", "audio", "function_call", "refusal"})


def new_id() -> str:
    """A random id for a message or a tool call."""
    return os.urandom(12).hex()


class ToolCall(PydanticField, frozen=True):
    """A model's request to call a tool.

    Attributes:
        id: What the call's result gives as its `tool_call_id`.
        name: The tool's name.
        arguments: JSON text, as the model wrote it, so it may be malformed.
    """

    id: str
    name: str
    arguments: str = "{}"


class Usage(PydanticField, frozen=True):
    """The tokens of one model call, as the provider counted them.

    Attributes:
        input_tokens: The tokens of the prompt.
        output_tokens: The tokens of the reply.
    """

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """The tokens of the prompt and the reply together."""
        return self.input_tokens + self.output_tokens


class Message(PydanticField, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """One message of a conversation. It is immutable.

    Attributes:
        role: "system", "user", "assistant" or "tool".
        content: The text.
        id: Random by default. It is the `message_id` of the message's chunks, and a `Messages`
            field replaces the message that has the same one.
        images: The images that go with the text, each an http(s) or data URL.
        reasoning: In a reply, what the model thought before it answered.
        tool_calls: In a reply, the calls that the model asks for.
        tool_call_id: In a tool's result, the call that it answers.
        name: The tool's name in its result, or the name of a speaker.
        is_error: In a tool's result, whether the call failed or was not made.
        finish_reason: In a reply, why it ended, such as "stop" or "length". In a tool's failed
            result, "error", "denied" or "cancelled".
        usage: In a reply, the tokens that the provider counted.
        provider_data: JSON that the provider needs back as it is, such as the signatures of its
            reasoning.

    Example:
        ```python
        reply = await model.chat([Message("system", "Be brief."), Message("user", "Why?")])
        ```
    """

    role: Role
    content: str = ""
    id: str = field(default_factory=new_id)
    images: tuple[str, ...] = ()
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
    is_error: bool = False
    finish_reason: str | None = None
    usage: Usage | None = None
    provider_data: str | None = None

    @classmethod
    def _from_mapping(cls, given: Mapping[str, Any]) -> Any:
        """A subclass has fields of its own, which OpenAI's form does not allow."""
        return _from_dict(given) if cls is Message else convert(given, cls)


class _MessagePlugin(TypePlugin):
    """A node that runs again makes the same message with another id, which is no real change."""

    def generated_fields(self, cls: type) -> Iterable[str]:
        return ("id",) if issubclass(cls, Message) else ()


register_plugin(_MessagePlugin())

MessageLike = Message | str | Mapping[str, Any] | tuple[str, str]
"""A string is the user's. A dict is in OpenAI's form, and a tuple is (role, content)."""


def to_messages(given: MessageLike | Iterable[MessageLike]) -> list[Message]:
    """One message or several, as a list of `Message`s."""
    return [to_message(item) for item in one_or_many(given)]


def one_or_many(given: Any) -> Iterable[Any]:
    """The messages in `given`, which is one message or several. A (role, text) pair is one."""
    is_pair = type(given) is tuple and len(given) == 2 and isinstance(given[0], str)
    return given if isinstance(given, list | tuple) and not is_pair else (given,)


def to_message(given: MessageLike) -> Message:
    """`given` as a `Message`. Raises ValueError or TypeError, with the reason."""
    if isinstance(given, Message):
        return given
    if isinstance(given, str):
        return Message("user", given)
    if isinstance(given, tuple) and len(given) == 2:
        return _from_dict({"role": given[0], "content": given[1]})
    if isinstance(given, Mapping):
        return _from_dict(given)
    message = adapted(given, Message)
    if message is not None:
        return message
    raise TypeError(
        f"a message must be a Message, a string or a dict, not {describe_value(given)}."
    )


def is_langchain_message(value: object) -> "TypeGuard[BaseMessage]":
    """Whether `value` is one of LangChain's messages. It imports nothing."""
    module = sys.modules.get("langchain_core.messages.base")
    return module is not None and isinstance(value, module.BaseMessage)


def _from_dict(given: Mapping[str, Any]) -> Message:
    fields = {key: value for key, value in given.items() if value is not None}
    for key in fields.keys() - Message.__struct_fields__:
        if key not in _IGNORED_KEYS or fields[key]:
            known = Message.__struct_fields__
            raise ValueError(f"a message has no key {key!r}. {did_you_mean(key, known)}")
    role = fields["role"] = _ROLE_ALIASES.get(str(fields.get("role")), fields.get("role"))
    if role not in get_args(Role):
        raise ValueError(
            f"a message's role cannot be {role!r}. {did_you_mean(role, get_args(Role))}"
        )
    try:
        if isinstance(fields.get("content"), list):
            fields["content"], fields["images"] = _split_content(fields["content"])
        if "tool_calls" in fields:
            fields["tool_calls"] = [_tool_call(call) for call in fields["tool_calls"]]
        return convert(fields, Message)
    except KeyError as error:
        raise ValueError(f"part of a message lacks the key {error}.") from None
    except (ValidationError, TypeError) as error:
        raise ValueError(f"a message does not fit: {error}.") from None


def _split_content(parts: list[Any]) -> tuple[str, list[str]]:
    texts, images = [], []
    for part in parts:
        if part["type"] == "text":
            texts.append(part["text"])
        elif part["type"] == "image_url":
            image = part["image_url"]
            images.append(image if isinstance(image, str) else image["url"])
        else:
            raise ValueError(f"a message holds text and images, not {part['type']!r} content.")
    return "\n".join(texts), images


def _tool_call(call: Any) -> Any:
    if not isinstance(call, Mapping):
        return call
    function = call.get("function", call)
    arguments = function.get("arguments", "{}")
    text = arguments if isinstance(arguments, str) else json.encode(arguments).decode()
    return {"id": call["id"], "name": function["name"], "arguments": text}
