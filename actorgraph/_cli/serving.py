"""`serve` and `worker`, which load their extras only when they are used."""

import importlib
import importlib.util
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import trio

import actorgraph as ag
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._cli import store_urls
from actorgraph._cli.errors import FAILED, CommandError
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import Line
from actorgraph._cli.tls import with_tls
from actorgraph.stores._open import is_local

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
    raise CommandError(f"{user} needs the {extra} extra{reason}. Install it with: pip install 'actorgraph[{extra}]'")


def require_shared(url: str) -> None:
    if store_urls.scheme_of(url) and is_local(url):
        raise CommandError(
            "Temporal's workers need a store that they can all reach. Give a postgresql:// or redis:// URL, with "
            f"--store or {store_urls.STORE_VARIABLE}."
        )


async def serve(
    screen: Screen, apps: Mapping[str, ag.App], url: str, lease: float, fleet: dict[str, Any], options: dict[str, Any]
) -> None:
    server = require("server", "serve")
    distributed = require("distributed", "--temporal") if "temporal" in fleet else None
    from actorgraph.server._guard import is_loopback

    if not (options.get("token") or is_loopback(options["bind"])):
        # The server refuses this too, but in its own terms, and only once the store has been made.
        raise CommandError(f"Other machines could reach {options['bind']!r}. Set --token or ACTORGRAPH_TOKEN.")
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(store_urls.open_store(url, create=True, lease=lease))
        if distributed:
            client = await stack.enter_async_context(distributed.open_client(store=store, **with_tls(fleet)))
            options = {**options, "host": client}
        else:
            options = {**options, "store": store}

        def ready(address: Any) -> None:
            screen.show([[f"Serving {', '.join(apps)} at ", (str(address), "bold cyan")]])
            screen.note([[(f"Threads are kept in {store_urls.without_password(url)}. Ctrl-C stops.", "dim")]])

        try:
            await _run_service(partial(server.serve, apps, **options), ready)
        except OSError as error:
            raise CommandError(f"{error.strerror or error} (--host and --port set them.)", code=FAILED) from None


async def work(screen: Screen, apps: Mapping[str, ag.App], url: str, options: dict[str, Any]) -> None:
    line: Line = [f"Worker ready: {', '.join(apps)} on the queue {options['queue']} at {options['temporal']}"]
    worker = partial(require("distributed", "worker").run_worker, list(apps.values()), store=url, **with_tls(options))
    await _run_service(worker, lambda _: screen.show([line]))


async def _run_service(service: Callable[..., Awaitable[object]], ready: Callable[[Any], None]) -> None:
    """Run a service to its end. Its one error comes out as itself."""
    with ungrouped():
        async with trio.open_nursery() as nursery:
            ready(await nursery.start(service))
