"""The graph in which a model calls tools until it has an answer."""
