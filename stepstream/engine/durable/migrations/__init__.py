"""Brings a stored thread up to date with `compile(migrations=)`. All of it works on packed values.

stored_object  what a migration is given for a value whose class has changed or gone
chain          runs a list of migrations on a dict of fields
fragments      migrates what is only part of a state: updates, and the arguments of `Send`s
sends          decides which state a `Send`'s argument is part of
upgrade        migrates a graph with all that is pending in it
calls          recognizes a called graph whose input a migration has changed
check          says what would happen to a thread, for `stepstream threads check`
"""
