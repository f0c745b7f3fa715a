"""Runs the constraints and validators that a state class declares.

`declared` reads them off the annotations, and is all that a class which has none ever imports.
`rules` and `parts` compile them into functions, which go down a value to its new parts and leave
each mark to its own library. `field` and `state` decide which of those a write has yet to pass.
"""
