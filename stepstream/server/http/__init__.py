"""HTTP itself, with no word of graphs: access, bodies, replies, streams and their limits."""
