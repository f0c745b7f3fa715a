"""Counting tokens, and limiting how many are spent."""
