"""Immutable values: containers, freezing, diff, patch and the JSON view."""
