"""Promises 1 to 8: state, steps, edges, subgraphs and failures."""
