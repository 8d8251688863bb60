"""`serve` and `worker`, which load their extras only when they are used."""

import gc
import importlib
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

import trio

import actorgraph as ag
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._cli import store_urls
from actorgraph._cli.errors import FAILED, CommandError
from actorgraph._cli.screen import Screen
from actorgraph._cli.targets import load_function
from actorgraph._cli.text import Line
from actorgraph._threads.redaction import checked_redact
from actorgraph.stores._open import is_local

_YOUNG_OBJECTS = 20_000
# option: (Temporal's name for it, the label of the PEM block that it must hold)
_TLS_FILES = {
    "tls_ca": ("server_root_ca_cert", "CERTIFICATE"),
    "tls_cert": ("client_cert", "CERTIFICATE"),
    "tls_key": ("client_private_key", "PRIVATE KEY"),
}


def _import_extra(module: str) -> Any:
    try:
        return importlib.import_module(f"actorgraph.{module}")
    except ImportError as error:  # Its message names the extra to install.
        raise CommandError(str(error)) from None


def require_shared(url: str) -> None:
    if store_urls.scheme_of(url) and is_local(url):
        raise CommandError(
            "Temporal's workers need a store that they can all reach. Give a postgresql:// or redis:// URL, with "
            f"--store or {store_urls.STORE_VARIABLE}."
        )


async def serve(
    screen: Screen, apps: Mapping[str, ag.App], url: str, lease: float, fleet: dict[str, Any], options: dict[str, Any]
) -> None:
    server = _import_extra("server")
    distributed = _import_extra("distributed") if "temporal" in fleet else None
    from actorgraph.server._guard import is_loopback

    if not (options.get("token") or is_loopback(options["bind"])):
        # The server refuses this too, but in its own terms, and only once the store has been made.
        raise CommandError(f"Other machines could reach {options['bind']!r}. Set --token or ACTORGRAPH_TOKEN.")
    options = _with_redact(options)
    redact = options.pop("redact", None)
    _collect_less_often()
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(store_urls.open_store(url, create=True, lease=lease, redact=redact))
        if distributed:
            client = await stack.enter_async_context(distributed.open_client(store=store, **_with_tls(fleet)))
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


def _collect_less_often() -> None:
    """With Python's default threshold, a server with a thousand waiting runs spends half of its time collecting."""
    young, *older = gc.get_threshold()
    if 0 < young < _YOUNG_OBJECTS:
        gc.set_threshold(_YOUNG_OBJECTS, *older)


async def work(screen: Screen, apps: Mapping[str, ag.App], url: str, options: dict[str, Any]) -> None:
    line: Line = [f"Worker ready: {', '.join(apps)} on the queue {options['queue']} at {options['temporal']}"]
    run_worker = _import_extra("distributed").run_worker
    worker = partial(run_worker, list(apps.values()), store=url, **_with_tls(_with_redact(options)))
    await _run_service(worker, lambda _: screen.show([line]))


async def _run_service(service: Callable[..., Awaitable[object]], ready: Callable[[Any], None]) -> None:
    """Run a service to its end. Its one error comes out as itself."""
    with ungrouped():
        async with trio.open_nursery() as nursery:
            ready(await nursery.start(service))


def _with_redact(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the function that `--redact` names."""
    if "redact" not in options:
        return dict(options)
    try:
        checked_redact(redact := load_function(options["redact"]))
    except TypeError as error:
        raise CommandError(f"--{error}") from None
    return {**options, "redact": redact}


def _with_tls(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with `--tls-ca`, `--tls-cert` and `--tls-key` read into Temporal's `tls` setting."""
    from temporalio.service import TLSConfig

    if ("tls_cert" in options) != ("tls_key" in options):
        raise CommandError("A client certificate needs both --tls-cert and --tls-key. They may name the same file.")
    others = dict(options)
    given = [name for name in _TLS_FILES if name in options]
    files: dict[str, Any] = {_TLS_FILES[name][0]: _read_pem(name, others.pop(name)) for name in given}
    return {**others, "tls": TLSConfig(**files)} if files else others


def _read_pem(name: str, path: str) -> bytes:
    """Read and check a file, since Temporal would report a bad one only as a failed connection."""
    option, label = f"--{name.replace('_', '-')}", _TLS_FILES[name][1]
    try:
        data = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise CommandError(f"{option}: Cannot read {path}: {error.strerror}.") from None
    if name == "tls_key" and re.search(rb"BEGIN ENCRYPTED |Proc-Type: 4,ENCRYPTED", data):
        raise CommandError(f"{option}: The key in {path} has a passphrase. Take it off with `openssl pkey`.")
    if not re.search(rb"-----BEGIN (\w+ )?%b-----" % label.encode(), data):
        raise CommandError(f"{option}: {path} holds no {label.lower()}. Give a PEM file, with a line BEGIN {label}.")
    return data
