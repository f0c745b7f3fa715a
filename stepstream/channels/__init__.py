"""State fields: their schema, frozen values, type checks, reducers and the merge."""
