"""The limits on what clients can make a server hold. docs/server.md states each of them."""

BODY_BYTES = 10_000_000
BODY_DEPTH = 64
BODY_CONTAINERS = 1_000_000
"""The objects and arrays in a body. Each takes hundreds of bytes in a state, and three in JSON."""
DENSE_BODY_BYTES = 20_000_000
"""A body that would take more memory than this once parsed is worked on alone."""
DENSE_RUNS_BYTES = 400_000_000
"""All such bodies, once parsed, whose runs are unfinished."""
HEAD_BYTES = 64 * 1024
"""A request's line and headers. The longest thread id takes 12,000 bytes in a URL."""
PIPELINED_REQUESTS = 100
REQUEST_SECONDS = 30.0
"""The time that a client has to send a whole request."""
PAGE_BYTES = 16_000_000
"""A page of checkpoints, threads or runs, unless its first item alone is larger."""
CLIENT_TOOLS = 64
"""The tools that a chat UI may offer. Providers take about twice as many in all."""
CLIENT_TOOLS_BYTES = 128_000
CLIENT_CONTEXT_BYTES = 128_000

ARRIVING_BYTES = 200_000_000
"""All the bodies that are unfinished, or wait to be parsed."""
UNREAD_BYTES = 250_000_000
"""All that is held for clients who have yet to read it."""
