"""The byte-level `Backend` protocol and its implementations."""
