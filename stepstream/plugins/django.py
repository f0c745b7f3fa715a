"""Closes the database connections that a node has opened in a worker thread.

Django gives each thread connections of its own, and closes them when a request ends. No request
ends in our workers, so theirs would stay open, and use up the database's slots.
"""

from django.conf import settings
from django.db import connections


def close_connections() -> None:
    """Close the calling thread's connections. One that came from a pool goes back to it."""
    if settings.configured:
        connections.close_all()
