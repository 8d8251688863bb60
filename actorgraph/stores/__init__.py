"""The byte-level `Backend` protocol, and `open_backend` for its five implementations."""

from actorgraph.stores._backend import Backend, Head, Lease
from actorgraph.stores._open import open_backend
from actorgraph.stores._query import IndexedBackend, IndexEntry, Query

__all__ = ["Backend", "Head", "IndexEntry", "IndexedBackend", "Lease", "Query", "open_backend"]
