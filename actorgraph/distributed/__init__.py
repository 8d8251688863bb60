"""Threads spread over Temporal workers. Needs the `temporal` extra."""

try:
    import temporalio  # noqa: F401
except ImportError as error:
    raise ImportError(
        "actorgraph.distributed needs the package temporalio. Install it with: pip install 'actorgraph[temporal]'"
    ) from error

from actorgraph.distributed._client import Client, RemoteRun, open_client
from actorgraph.distributed._temporal import FleetError
from actorgraph.distributed._worker import run_worker

__all__ = ["Client", "FleetError", "RemoteRun", "open_client", "run_worker"]
