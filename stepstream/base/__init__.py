"""What every package shares: the control values and the event-loop helpers."""
