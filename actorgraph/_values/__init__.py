"""Immutable values: containers, freezing, diff, patch and the JSON view.

`freeze` turns data into the read-only kinds in `readonly` and `records`. The containers in `vector` and `maps` are
also *persistent*: a changed copy shares most of its structure with the original. `compare` finds the edits between two
values, `patch` applies them, and `diff` presents them to users.
"""
