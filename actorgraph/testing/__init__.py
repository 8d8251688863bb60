"""Helpers for testing graphs, and backends of your own."""

from actorgraph.testing._backends import check_backend

__all__ = ["check_backend"]
