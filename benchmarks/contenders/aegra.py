"""Aegra, the open server for LangGraph apps. `benchmarks.served.chat` starts it and calls it.

It runs in an environment of its own, so a trial's process has nothing of it to import or open.
"""

from contextlib import nullcontext

open_store = nullcontext
