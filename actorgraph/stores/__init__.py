"""The byte-level `Backend` protocol, and `open_backend` for its five implementations."""

from actorgraph.stores._backend import Backend, Head, Lease
from actorgraph.stores._open import open_backend

__all__ = ["Backend", "Head", "Lease", "open_backend"]
