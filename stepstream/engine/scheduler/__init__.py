"""Running a plan's tasks, step by step, on an event loop."""
