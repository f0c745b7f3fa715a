"""A stand-in for a model, which goes by keywords, so that the example runs with no key."""

import json
import re

import anyio

from stepstream.llm import ChatModel, Message, Reply, Request

SECONDS_PER_WORD = 0.04
HELP = "I follow a script. Ask me where an order is, to return one, or how to brew green tea."
BREWING = (
    "Start with fresh water, and let it cool to about 80 °C, since boiling water makes green tea "
    "bitter. Warm the pot with a splash, and pour that away.\n\n"
    "Use two grams of leaf for each cup, which is a heaped teaspoon, and give the leaves room to "
    "open. Steep them for two minutes. If the tea is too weak, add more leaf and not more time.\n\n"
    "Pour out every drop, so that the leaves do not stew. Good ones will give you a second and a "
    "third pot, and many people like the second best. Add half a minute each time.\n\n"
    "Keep the rest in a closed tin, away from light and from the spice rack. Enjoy your tea!"
)


class ScriptedModel(ChatModel):
    """Streams its replies and calls tools as a real model would."""

    name = "scripted"

    async def generate(self, request: Request, reply: Reply) -> None:
        last = request.messages[-1]
        text, tools, number = (_report(last), [], 0) if last.role == "tool" else _plan(last)
        for word in re.findall(r"\S+\s*", text):
            await anyio.sleep(SECONDS_PER_WORD)
            await reply.text(word)
        offered = {tool.name for tool in request.tools}
        for tool in tools:
            if tool in offered:
                await reply.tool_call(tool, json.dumps({"number": number}), name=tool)


def _plan(question: Message) -> tuple[str, list[str], int]:
    """What to say, which tools to call, and for which order."""
    if question.files:
        file = question.files[0]
        size = len(file.data or b"")
        return f"I have {file.name}, {size:,} bytes. A real model would read it now.", [], 0
    words, found = question.content.lower(), re.search(r"\b\d{4}\b", question.content)
    if found is None:
        return BREWING if "brew" in words else HELP, [], 0
    if "return" in words or "refund" in words:
        return "I am sorry about that. I can book a return.", ["start_return"], int(found[0])
    return "Let me look.", ["show_order", "look_up_order"], int(found[0])


def _report(result: Message) -> str:
    if result.finish_reason == "denied":
        return "All right, I have left the order as it is."
    if result.is_error or result.name != "look_up_order":
        return result.content
    order = json.loads(result.content)
    return f"Order {order['number']} is the {order['item'].lower()}. {order['tracking']}"
