"""What the agent's tests share."""

from stepstream import Resume
from stepstream.llm import FakeModel

call = FakeModel.call
ASK = {"messages": "Go."}


def add(a: int, b: int) -> int:
    return a + b


def outline(messages):
    """Each message as one line: its role, or for a result its tool and fate, then its text."""
    lines = []
    for message in messages:
        calls = " ".join(f"{made.name}()" for made in message.tool_calls)
        if message.role != "tool":
            lines.append(f"{message.role}: {message.content or calls}")
        elif message.is_error:
            lines.append(f"{message.name}: {message.finish_reason}")
        else:
            lines.append(f"{message.name}: {message.content}")
    return lines


def results(result):
    return [message for message in result.state.messages if message.role == "tool"]


async def answer(app, waiting, given):
    [question] = waiting.interrupts
    return await app.invoke(Resume({question.id: given}), thread=waiting.thread)
