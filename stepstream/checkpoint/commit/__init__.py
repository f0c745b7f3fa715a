"""How a run's records reach the database: one writer for a thread, and group commit."""
