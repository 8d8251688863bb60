"""Annotations: checking values against them, building values from JSON, and JSON Schema.

`hints` resolves an annotation and tells its kind. `compile` turns it into a *shape*, which the other modules work from.
"""
