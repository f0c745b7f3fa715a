"""Finding and reading a workflow's JSON file."""
