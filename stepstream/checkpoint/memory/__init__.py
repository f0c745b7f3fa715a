"""Memory across threads: values under a namespace and a key, in a store's own database.

view, sync   `Memory`, which is what callers hold, and its blocking form
item         what a search gives
addresses    owners, namespaces and keys, as columns hold them
values       a value's stored bytes, and the text that stands for it in a search by meaning
filters      `where=`; `numbers` lets SQL compare a value's numbers
embedding    calls the user's `embed` function
tables       the tables; `extension` gives them to every store
writing      puts; `removal` deletes, expires and erases
reading      lookups, and scans of a prefix in pages
ranking      searches by meaning
indexed      what LangGraph's stores add: several texts for an item, and expiry that reads put off
listeners    tells the node cache of reads
feed         copies one store's memory to another

This lies below the engine and inside the stores' package, because `Store`, `replicate` and
`Runtime` all hand it out. Every store imports `extension` and `tables`, and nothing else of it.
"""
