"""The programs through which an agent meets the guard."""
