"""The stored parts of a run, from which any number of readers can follow it."""
