"""The AI SDK's UI message protocol."""
