"""The command line: its commands, their options, and the exit code."""

import io
import math
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any, NoReturn

import click
import trio

import actorgraph as ag
from actorgraph._cli import checking, copying, deleting, reading, running, serving, signalling
from actorgraph._cli.errors import DONE, FAILED, INTERRUPTED, PIPE_CLOSED, USAGE, CommandError, user_traceback
from actorgraph._cli.inputs import read_duration, read_object, read_value
from actorgraph._cli.screen import Screen
from actorgraph._cli.store_urls import DEFAULT_STORE, STORE_VARIABLE, default_store
from actorgraph._cli.targets import load_app, load_apps
from actorgraph._cli.text import lines_of, safe

_STATUSES = ["running", "done", "paused", "failed", "stopped", "cancelled"]
_POSITIVE = click.IntRange(min=1)
_SECONDS = click.FloatRange(0, math.inf, min_open=True, max_open=True)
_FILE = click.Path(exists=True, dir_okay=False)
_FLEET = ("temporal", "queue", "namespace", "tls", "tls_ca", "tls_cert", "tls_key", "api_key")

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _all(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _with_screen(act: Callable[..., int]) -> Callable[..., int]:
    return wraps(act)(lambda **options: _on_screen(act, options))


_STORE_HELP = f"Default: ${STORE_VARIABLE}, or {DEFAULT_STORE}."
_store = click.option("--store", "url", metavar="URL", default=default_store, help=_STORE_HELP)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
_full = click.option("--full", is_flag=True, help="Shorten no value and no diff.")
_thread = _all(
    click.argument("named", metavar="THREAD", required=False),
    click.option("--thread", metavar="ID", help="The thread, in place of the argument."),
    _store,
)
_run_options = _all(
    click.option("--max-steps", type=_POSITIVE, metavar="N", help="The longest chain of turns. Default: 10,000."),
    click.option("--quiet", "-q", is_flag=True, help="Print only the end."),
    _full,
    _json,
)
_service = _all(
    click.argument("targets", metavar="TARGET...", nargs=-1, required=True),
    click.option("--lease", type=_SECONDS, metavar="SECONDS", help="When a dead process's hold on a thread lapses."),
    click.option("--drain", type=click.FloatRange(0), metavar="SECONDS", help="How long turns may go on at SIGTERM."),
    click.option("--redact", metavar="FILE.py:NAME", help="A function that rewrites the text of each error."),
)
_fleet = _all(
    click.option("--queue", metavar="NAME", help="Temporal's task queue."),
    click.option("--namespace", metavar="NAME", help="Temporal's namespace. Default: default."),
    click.option("--tls", is_flag=True, default=None, help="Reach Temporal over TLS."),
    click.option("--tls-ca", type=_FILE, help="Trust this CA, in PEM. Implies --tls."),
    click.option("--tls-cert", type=_FILE, help="A client certificate, in PEM. Implies --tls."),
    click.option("--tls-key", type=_FILE, help="Its private key, in PEM, with no passphrase."),
    click.option("--api-key", envvar="TEMPORAL_API_KEY", metavar="KEY", help="Default: $TEMPORAL_API_KEY."),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="actorgraph", message="actorgraph %(version)s")
def command() -> None:
    """Run, resume, inspect and serve graphs. A TARGET is FILE.py:app or module:app.

    Exit codes: 0 done, 1 failed, 2 bad usage, 3 paused, 130 interrupted.
    """


@command.command()
@click.argument("target")
@click.option("--input", "-i", metavar="JSON", help="An object, @file, or - for standard input.")
@click.option("--thread", metavar="ID", help="Store the run under this name, so that it can be resumed.")
@click.option("--store", metavar="URL", envvar=STORE_VARIABLE, help=_STORE_HELP)
@click.option("--metadata", metavar="JSON", help="Read-only data for nodes, stored with the thread.")
@click.option("--discard", is_flag=True, help="Drop the thread's unfinished work, and take the new input.")
@_run_options
@_with_screen
def run(screen: Screen, store: str | None, thread: str | None, discard: bool, **options: Any) -> int:
    """Run a graph and show each change.

    With no thread and no store, nothing is stored. With only a store, the thread gets a new name.
    """
    if discard and thread is None:
        raise click.UsageError("--discard needs --thread.")
    if thread is not None or store is not None:
        store = DEFAULT_STORE if store is None else store
        thread = f"run-{os.urandom(6).hex()}" if thread is None else thread
    given = [read_object(options.pop(name), f"--{name}") for name in ("input", "metadata")]
    arguments = running.RunArguments(store=store, thread=thread, **options)
    return _in_trio(running.run, screen, arguments, load_app(arguments.target), *given, discard)


@command.command()
@click.argument("target")
@_thread
@click.option(
    "--answer", "-a", multiple=True, metavar="QUESTION=VALUE", help="By id or name; JSON or text. Repeatable."
)
@_run_options
@_with_screen
def resume(screen: Screen, named: str | None, thread: str | None, url: str, answer: list[str], **options: Any) -> int:
    """Go on with a paused, failed or stopped thread.

    On a terminal it prompts for the open questions, unless --answer or --json is given.
    """
    arguments = running.RunArguments(store=url, thread=_one_thread(named, thread), **options)
    return _in_trio(running.resume, screen, arguments, load_app(arguments.target), answer)


@command.command()
@click.argument("target")
@click.option("--format", type=click.Choice(["mermaid", "dot", "json"]), default="mermaid", show_default=True)
@_json
@_with_screen
def draw(screen: Screen, target: str, format: str, as_json: bool) -> int:
    """Print a graph as Mermaid, DOT or JSON."""
    app = load_app(target)
    if as_json or format == "json":
        screen.show_json(app.topology())
    else:
        screen.show(lines_of((app.dot() if format == "dot" else app.mermaid()).rstrip("\n")))
    return DONE


@command.command()
@_store
@click.option("--status", type=click.Choice(_STATUSES))
@click.option("--graph", metavar="NAME", help="Only the threads of this graph.")
@click.option("--metadata", metavar="JSON", help="Only the threads that have these entries.")
@click.option("--order", type=click.Choice(["id", "newest", "due"]), help="Default: id. due lists only timers.")
@click.option("--limit", type=_POSITIVE, metavar="N", help="At most this many.")
@_json
@_with_screen
def threads(screen: Screen, url: str, metadata: str | None, as_json: bool, **filters: Any) -> int:
    """List the threads of a store."""
    entries = read_object(metadata, "--metadata")
    return _in_trio(partial(reading.threads, metadata=entries, **_given(filters)), screen, url, as_json)


@command.command()
@_thread
@click.option("--at", type=click.IntRange(min=0), metavar="SEQ", help="As it was after this commit; 0 is the start.")
@click.option("--turns", type=click.IntRange(0, 10**9), default=20, metavar="N", help="How many. Default: the last 20.")
@_json
@_with_screen
def show(screen: Screen, named: str | None, thread: str | None, url: str, **options: Any) -> int:
    """Print a thread's status, open questions, state and turns."""
    return _in_trio(partial(reading.show, **options), screen, url, _one_thread(named, thread))


@command.command()
@_thread
@click.option("--since", type=click.IntRange(min=0), default=0, metavar="SEQ", help="Only the changes after this one.")
@click.option("--limit", type=_POSITIVE, metavar="N", help="At most this many.")
@_full
@_json
@_with_screen
def history(screen: Screen, named: str | None, thread: str | None, url: str, **options: Any) -> int:
    """Print a thread's changes, oldest first."""
    return _in_trio(partial(reading.history, **options), screen, url, _one_thread(named, thread))


@command.command()
@click.argument("thread")
@click.argument("name")
@click.argument("value", required=False)
@click.option("--key", metavar="KEY", help="Do nothing if the thread has seen this key, so that a retry is safe.")
@_store
@_with_screen
def signal(screen: Screen, thread: str, name: str, value: str | None, key: str | None, url: str) -> int:
    """Store a message for ctx.receive(NAME) in a thread.

    VALUE is JSON or text, and null if it is left out. The thread may be running in another process.
    """
    given = None if value is None else read_value(value, "VALUE")
    return _in_trio(signalling.signal, screen, url, thread, name, given, key)


@command.command()
@click.argument("source")
@click.argument("target")
@click.option("--replace", is_flag=True, help="Overwrite a thread of which the target has another version.")
@click.option("--opaque", is_flag=True, help="Test no checksum: for a store that a wrapping backend has encrypted.")
@_json
@_with_screen
def copy(screen: Screen, source: str, target: str, **options: Any) -> int:
    """Copy all threads to another store, and verify them.

    SOURCE and TARGET are the URLs of stores. The source may be in use, and is not changed. Run it again to go on
    after an interruption, or to bring the copy up to date.
    """
    return _in_trio(partial(copying.copy, **options), screen, source, target)


@command.command()
@click.argument("ids", metavar="[THREAD]...", nargs=-1)
@_store
@click.option("--status", "statuses", type=click.Choice(_STATUSES), multiple=True, help="Repeatable.")
@click.option("--graph", metavar="NAME", help="Only the threads of this graph.")
@click.option("--metadata", metavar="JSON", help="Only the threads that have these entries.")
@click.option("--older-than", metavar="AGE", help="Only those whose status is this old, as 12h or 30d.")
@click.option("--all", "everything", is_flag=True, help="Every thread.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="List the threads, and delete none.")
@_json
@_with_screen
def delete(screen: Screen, url: str, everything: bool, **options: Any) -> int:
    """Delete threads, by id or by filters.

    It shows them and asks first. A thread must match every filter.
    """
    selection = deleting.Selection(
        **{name: options.pop(name) for name in ("ids", "statuses", "graph")},
        metadata=read_object(options.pop("metadata"), "--metadata"),
        older_than=read_duration(options.pop("older_than"), "--older-than"),
    )
    if selection.metadata == {}:
        raise click.UsageError("--metadata {} would match every thread. Give it an entry, or use --all.")
    if bool(selection.ids) + selection.has_filter() + everything != 1:
        raise click.UsageError("Give either ids, or filters (--status, --graph, --metadata, --older-than), or --all.")
    return _in_trio(partial(deleting.delete, **options), screen, url, selection)


@command.command()
@click.argument("target")
@_store
@_json
@_with_screen
def check(screen: Screen, target: str, url: str, as_json: bool) -> int:
    """Before a deploy, try a graph on the unfinished threads.

    It lists those that the graph cannot resume, or would lead past a new node, and changes nothing.
    """
    return _in_trio(checking.check, screen, load_app(target), url, as_json)


@command.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="Default: 8000; 0 picks one.")
@click.option("--host", "bind", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs a token.")
@click.option("--token", envvar="ACTORGRAPH_TOKEN", metavar="TOKEN", help="A bearer token. Default: $ACTORGRAPH_TOKEN.")
@click.option("--root-path", metavar="PATH", help="The prefix under which a proxy publishes it, such as /agents.")
@click.option("--allow-host", "allowed_hosts", multiple=True, metavar="NAME", help="Accept this Host header too.")
@click.option("--allow-origin", "allowed_origins", multiple=True, metavar="URL", help="Accept pages from this origin.")
@click.option("--max-runs", type=_POSITIVE, metavar="N", help="How many runs it hosts at once.")
@click.option("--max-body-bytes", type=_POSITIVE, metavar="N", help="The largest request. Default: 16 MiB.")
@click.option("--max-body-items", type=_POSITIVE, metavar="N", help="The most JSON items in one. Default: 250,000.")
@_store
@_service
@click.option("--temporal", metavar="ADDRESS", help="Leave the runs to the workers of this Temporal server.")
@_fleet
@_with_screen
def serve(screen: Screen, targets: tuple[str, ...], url: str, lease: float | None, **options: Any) -> int:
    """Serve graphs over HTTP, with live streams and an inspector page."""
    options = _given(options)
    fleet = {key: options.pop(key) for key in _FLEET if key in options}
    if "temporal" not in fleet and (stray := sorted(fleet.keys() - {"api_key"})):
        raise click.UsageError(f"--{stray[0].replace('_', '-')} needs --temporal.")
    if "temporal" in fleet and "queue" not in fleet:
        raise click.UsageError("--temporal needs --queue, the one that the workers serve.")
    if "temporal" in fleet and "max_runs" in options:
        raise click.UsageError("With --temporal the workers host the runs, so give --max-runs to them.")
    if "temporal" in fleet:
        serving.require_shared(url)
    return _in_trio(serving.serve, screen, load_apps(targets), url, lease or 10, fleet, options)


@command.command()
@click.option("--temporal", metavar="ADDRESS", required=True, help="The Temporal server, as host:port.")
@click.option("--store", metavar="URL", envvar=STORE_VARIABLE, required=True, help="PostgreSQL or Redis.")
@_fleet
@click.option("--max-runs", type=_POSITIVE, metavar="N", help="How many runs it hosts at once.")
@click.option("--heartbeat", type=_SECONDS, metavar="SECONDS", help="How long a silent worker is taken to be alive.")
@_service
@_with_screen
def worker(screen: Screen, targets: tuple[str, ...], store: str, **options: Any) -> int:
    """Host the runs that Temporal hands out."""
    if options["queue"] is None:
        raise click.UsageError("Missing option '--queue'.")
    serving.require_shared(store)
    return _in_trio(serving.work, screen, load_apps(targets), store, _given(options))


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """What is left out keeps the default of the function that takes it."""
    return {name: value for name, value in options.items() if value is not None}


def _one_thread(named: str | None, option: str | None) -> str:
    ids = {named, option} - {None}
    if len(ids) != 1:
        raise click.UsageError("Name one thread, as an argument or with --thread. `actorgraph threads` lists them.")
    return str(ids.pop())


def _in_trio(action: Callable[..., Awaitable[int | None]], *arguments: Any) -> int:
    try:
        return trio.run(action, *arguments) or DONE
    except ValueError as error:
        # This is how the library refuses an argument, such as a thread id or a commit's number.
        raise CommandError(str(error)) from None
    except ag.Error as error:
        code = USAGE if isinstance(error, ag.ThreadNotFound | ag.AnswerError | ag.GraphError) else FAILED
        cause = error.__cause__ if isinstance(error, ag.RunError) else None
        raise CommandError(str(error), code=code, cause=cause) from None


def _on_screen(act: Callable[..., int], options: dict[str, Any]) -> int:
    """Call a command with a new screen, show its error if it has one, and return the exit code."""
    screen = Screen()
    try:
        code = act(screen, **options)
    except CommandError as problem:
        if trace := problem.cause and user_traceback(problem.cause):
            screen.note([*lines_of(trace), []])
        first, *rest = lines_of(str(problem))
        screen.note([[("Error: ", "bold red"), *first], *rest])
        code = problem.code
    except KeyboardInterrupt:
        # Without waiting for a reader that may have stalled.
        screen.release_prints()
        return INTERRUPTED
    except BaseException:
        screen.close()
        raise
    screen.close()
    if screen.broken is None or isinstance(screen.broken, BrokenPipeError):
        return PIPE_CLOSED if screen.broken and code == DONE else code
    screen.note([[f"Error: Cannot write the output: {screen.broken.strerror}."]])
    screen.flush()
    return FAILED


def main() -> NoReturn:
    try:
        sys.exit(command.main(prog_name="actorgraph", standalone_mode=False))
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        click.echo("\n".join(map(safe, shown.getvalue().split("\n"))), err=True, nl=False)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(INTERRUPTED)
