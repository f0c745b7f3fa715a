"""Measure stepstream beside its peers: `python -m benchmarks --help`.

A *workload* says what is timed and what must come out. It is written once, so every contender is
measured and checked by the same code. A *contender* is a library on an event loop, and its module
holds only the graphs. A *trial* is one workload on one contender, in a process of its own or of
its group. A *suite* is a list of workloads.
"""
