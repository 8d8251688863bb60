"""State schemas, their fields and reducers, and applying an update.

`declare` takes the options of a class, and `compile` turns the class into a `Schema`, which applies updates.
"""
