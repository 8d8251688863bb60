"""Writes a run's entries to a store."""

from typing import Any

Writer = Any
