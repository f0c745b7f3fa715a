"""Type plugins for other libraries. `stepstream.builtin_plugins` says when each is loaded."""
