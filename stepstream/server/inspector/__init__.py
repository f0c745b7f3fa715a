"""The inspector: a page from which to run, watch and rewind the graphs of a server."""
