"""Keeps a run that kills its process from killing every later one."""
