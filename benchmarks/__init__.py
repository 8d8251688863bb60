"""Benchmarks. `python -m benchmarks --help` lists them, and docs/performance.md gives the method."""
