"""Freezing, copying and comparing the values of a state."""
