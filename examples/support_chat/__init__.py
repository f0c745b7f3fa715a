"""A tea shop's support chat: an agent, and a page that speaks AG-UI to it."""
