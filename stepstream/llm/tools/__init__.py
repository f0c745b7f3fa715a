"""Functions that a model may call: their descriptions, arguments and results."""
