"""The protocol for stepstream's own graphs."""
