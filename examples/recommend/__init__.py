"""A film recommendation service. See service.py for how to run it."""
