"""Keeps a run that kills its process from killing every later one.

tries       notes each try in the store, and counts those that a process did not survive
quarantine  lets runs that have died into a process one at a time, to tell which is the cause
suspects    wraps each try in those two, and fails a run that has died too often
"""
