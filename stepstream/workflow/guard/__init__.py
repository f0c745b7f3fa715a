"""Holds one conversation of a coding agent to a workflow."""
