"""Stored threads: leases, and reading and writing a journal in a store."""
