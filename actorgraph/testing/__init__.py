"""Helpers for testing nodes, graphs, and backends of your own."""

from actorgraph.testing._backends import check_backend
from actorgraph.testing._explore import Exploration, explore
from actorgraph.testing._nodes import NodeResult, run_node

__all__ = ["Exploration", "NodeResult", "check_backend", "explore", "run_node"]
