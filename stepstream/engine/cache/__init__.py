"""The node cache, which `add_node(cache=)` turns on.

policy       `Cache`, which is what users pass
middleware   answers a task from the cache, or runs its node and keeps the result
keys         the digest by which a result is found
code         the part of that which stands for the node's code and settings
packages     tells the application's code from that of libraries
watch        notices when those settings change
usage        tells the node's own logs and counters from its settings
entries      a result as bytes, and back
storage      where the bytes are kept: in the run's store, or else in this process
tables       the table, as an extension that every store has
"""
