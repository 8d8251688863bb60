"""Stored threads: their leases, reading and writing them, and running a graph on one."""
