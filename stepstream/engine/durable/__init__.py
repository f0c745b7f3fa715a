"""A run on a store: recording it, restoring it, and what its tasks are given on replay."""
