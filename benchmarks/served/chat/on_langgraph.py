"""What Aegra is given, and in the `hosted-*` rows stepstream too."""

from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.served.chat.model import answer

chat = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
