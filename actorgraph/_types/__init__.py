"""Annotations: checking values against them, building values from JSON, and JSON Schema."""
