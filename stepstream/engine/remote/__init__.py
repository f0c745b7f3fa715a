"""Running one task of a run in another process."""
