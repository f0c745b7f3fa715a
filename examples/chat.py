"""A terminal chat that streams its replies, and keeps its thread from one day to the next.

    OPENAI_API_KEY=... python examples/chat.py [THREAD]
    MODEL=openai/llama API_BASE=http://localhost:8080/v1 python examples/chat.py

Ctrl-C stops a reply and keeps what was shown of it. Ctrl-D quits. Threads live in chat.db.
"""

import os
import sys

from stepstream import END, CompiledGraph, Retry, open_store
from stepstream.llm import AgentState, Model, ModelError, Transcript, agent

model = Model(os.environ.get("MODEL", "openai/gpt-4o-mini"), api_base=os.environ.get("API_BASE"))
graph = agent(model, system="You are a helpful assistant. Be brief.")


def reply_to(text: str, app: CompiledGraph[AgentState], thread: str) -> None:
    shown = Transcript()
    try:
        with app.sync.stream({"messages": text}, modes="messages", thread=thread) as parts:
            for part in parts:
                shown.add(part)
                if part.type == "messages" and part.data.kind == "text":
                    print(part.data.text, end="", flush=True)
                elif part.type == "messages" and part.data.kind == "discard":
                    print(" [withdrawn]")
    except KeyboardInterrupt:
        app.sync.update_state(thread, {"messages": shown.unfinished}, goto=END)
        print(" [stopped]", end="")
    except ModelError as error:
        print(error, end="")
    print()


def main(thread: str) -> None:
    app = graph.compile(store=open_store("chat.db"), retry=Retry())
    for message in app.sync.get_state(thread).state.messages:
        print("> " if message.role == "user" else "", message.content, sep="")
    while True:
        try:
            text = input("> ")
        except (EOFError, KeyboardInterrupt):
            print()
            return
        if text.strip():
            reply_to(text, app, thread)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "main")
