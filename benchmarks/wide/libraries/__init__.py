"""The same few names for each library, each written the way that its documentation does.

`StateGraph`, `START`, `END`, `Send` and `Command` are the library's own. The functions cover only
what the two spell differently. With a store, every step is committed before the next one starts.
"""
