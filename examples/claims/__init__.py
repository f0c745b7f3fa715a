"""An insurance claims service. See service.py for how to run it."""
