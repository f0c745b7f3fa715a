"""What a type means: how its values are checked, taken apart, read from JSON and described.

`registry` is the table of the plugins that answer for other libraries' classes. Each other module
asks it first, and then applies stepstream's own rules for the standard library and msgspec.
"""
