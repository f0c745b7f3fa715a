"""What an annotation means: how to check a value, and how to read one from JSON."""
