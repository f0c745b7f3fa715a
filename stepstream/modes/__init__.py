"""The typed parts of a stream, their JSON, and the bounded channel that carries them."""
