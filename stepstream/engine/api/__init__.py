"""What callers hold: a compiled graph, its streams and its results."""
