"""`serve` and `worker`, which load their extras only when they are used."""

import importlib
import importlib.util
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import trio

import actorgraph as ag
from actorgraph._cli import places
from actorgraph._cli.problems import FAILED, Problem
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import Line

# module: (its extra, the packages that the extra installs)
_EXTRAS = {"server": ("server", ("starlette", "hypercorn")), "distributed": ("temporal", ("temporalio",))}


def require(module: str, user: str) -> Any:
    extra, packages = _EXTRAS[module]
    try:
        if all(importlib.util.find_spec(package) for package in packages):
            return importlib.import_module(f"actorgraph.{module}")
    except ImportError as error:
        reason = f" ({error})"
    else:
        reason = ""
    raise Problem(f"{user} needs the {extra} extra{reason}. Install it with: pip install 'actorgraph[{extra}]'")


def require_shared(url: str) -> None:
    if places.scheme_of(url) in ("memory", "file", "sqlite"):
        raise Problem(
            "Temporal's workers need a store that they can all reach. Give a postgresql:// or redis:// URL, with "
            f"--store or {places.STORE_VARIABLE}."
        )


async def serve(
    screen: Screen, apps: Mapping[str, ag.App], url: str, lease: float, fleet: dict[str, Any], options: dict[str, Any]
) -> None:
    server = require("server", "serve")
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(places.open_store(url, create=True, lease=lease))
        if fleet["temporal"] is not None:
            client = require("distributed", "--temporal").open_client(store=store, **fleet)
            options = {**options, "host": await stack.enter_async_context(client)}

        def ready(address: Any) -> None:
            screen.show([[f"Serving {', '.join(apps)} at ", (str(address), "bold cyan")]])
            screen.note([[(f"Threads are kept in {places.without_password(url)}. Ctrl-C stops.", "dim")]])

        try:
            await _announced(partial(server.serve, apps, store=store, **options), ready)
        except OSError as error:
            place = f"{options['bind']}, port {options['port']}"
            problem = f"Cannot serve on {place}: {error.strerror or error}. Choose another --host or --port."
            raise Problem(problem, code=FAILED) from None


async def work(screen: Screen, apps: Mapping[str, ag.App], url: str, options: dict[str, Any]) -> None:
    line: Line = [f"Worker ready: {', '.join(apps)} on the queue {options['queue']} at {options['temporal']}"]
    worker = partial(require("distributed", "worker").run_worker, apps, store=url, **options)
    await _announced(worker, lambda _: screen.show([line]))


async def _announced(service: Callable[..., Awaitable[object]], ready: Callable[[Any], None]) -> None:
    """Run a service to its end. Its one error comes out as itself."""
    try:
        async with trio.open_nursery() as nursery:
            ready(await nursery.start(service))
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from error.__cause__
