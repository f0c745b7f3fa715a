"""The stored bytes of a thread's log, and how they are read. Nothing here does I/O."""
