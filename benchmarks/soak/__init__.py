"""A mixed load on a real server, which must level off: `python -m benchmarks.soak --help`."""
