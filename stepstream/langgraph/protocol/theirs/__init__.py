"""The protocol for hosted LangGraph apps."""
