"""The PostgreSQL database. Its modules import psycopg, so nothing imports them before it must.

    address      reads a URL without ever showing its password
    wire         sends statements down one connection, many to a round trip
    sources      where connections come from, and the one that a store makes for itself
    pools        borrows connections from a pool of the user's
    locks        keeps writers apart, and ends those that stall
    schema       creates and checks the tables
    lease        shows other processes that this store is alive
    feed         reads the log in an order that skips no slow transaction
    transaction  one transaction
    database     tries transactions again when connections drop

Nothing is kept in a session between transactions, so a pooler may hand each to another server
connection.
"""
