"""Declaring a graph, compiling it to a plan, and the pure step from one state to the next."""
