"""Removes much of a store's data while the store is in use.

batches   short transactions with pauses between them, on which the other two are built
expiry    `Store.expire`: idle threads, and rows whose time is up
erasure   `Store.erase`: all that the store has of one user
"""
