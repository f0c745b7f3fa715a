"""Models, messages, tools, an agent and token budgets."""
