"""What Aegra is given."""

from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.served.chat.model import answer

chat = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
