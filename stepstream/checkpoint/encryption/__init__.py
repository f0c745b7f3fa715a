"""Encryption at rest. Only `cipher` needs the `cryptography` package.

keys      makes keys, and reads those that a user gives
cipher    encrypts bodies and digests
status    the setting that says whether a store is encrypted, and the check against it
rotation  brings every row of a store under its newest key
sweep     does that for one table
"""
