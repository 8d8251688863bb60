"""`serve` uses three classes that Hypercorn does not document. These tests say when a release changes them."""

import inspect
from collections.abc import Awaitable

import pytest
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext


@pytest.mark.parametrize(
    ("cls", "required"),
    [
        (ASGIWrapper, ["app"]),
        (TCPServer, ["app", "config", "context", "state", "stream"]),
        (WorkerContext, ["max_requests"]),
    ],
)
def test_its_classes_take_what_serve_gives_them(cls, required):
    assert list(inspect.signature(cls).parameters) == required


def test_a_connection_is_awaited_and_its_context_can_be_terminated():
    assert issubclass(TCPServer, Awaitable)
    assert inspect.iscoroutinefunction(WorkerContext(None).terminated.set)
