"""Judges a tool call by a node's path and command lists. What cannot be told is refused."""
