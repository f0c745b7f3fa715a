"""Counting tokens, pricing them, and limiting how much is spent."""
