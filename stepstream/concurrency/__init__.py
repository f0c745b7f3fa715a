"""Helpers for asyncio, trio, OS threads and `fork`. Nothing here knows about graphs."""
