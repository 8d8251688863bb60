"""A PostgreSQL server on loopback for one benchmark process, with the server's default durability."""

import atexit
import functools
import glob
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks.job import Job, WrongResult


def _programs() -> Path:
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    if (initdb := shutil.which("initdb", path=os.pathsep.join([*debian, os.environ.get("PATH", "")]))) is None:
        raise SystemExit("This workload needs PostgreSQL's initdb (on Debian: apt-get install postgresql).")
    return Path(initdb).resolve().parent


@functools.cache
def _server(parent: Path) -> str:
    """Start a server that lasts as long as this process. Returns its URL, without a database."""
    programs, folder = _programs(), tempfile.mkdtemp(prefix="actorgraph-postgres-", dir=parent)
    atexit.register(shutil.rmtree, folder)
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    if user:
        shutil.chown(folder, user)
    run = functools.partial(subprocess.run, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    run([programs / "initdb", "-D", "data", "-U", "bench", "--auth=trust", "-E", "UTF8", "--locale=C", "--no-sync"])
    options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
    run([programs / "pg_ctl", "start", "-D", "data", "-l", "log", "-o", options])
    atexit.register(run, [programs / "pg_ctl", "stop", "-D", "data", "-m", "immediate"])
    return f"postgresql://bench@127.0.0.1:{port}"


@contextmanager
def new_database(job: Job) -> Iterator[str]:
    """The URL of an empty database. Raises `WrongResult` if it is left with a table that a crash would empty."""
    server, name = _server(job.kept.parent), f"sample_{os.urandom(8).hex()}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{server}/{name}"
        with psycopg.connect(f"{server}/{name}") as db:
            if db.execute("SELECT FROM pg_class WHERE relpersistence = 'u'").rowcount:
                raise WrongResult("The library wrote to an unlogged table.")
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def timed(job: Job, url: str) -> Iterator[None]:
    """As `job.timed`, and also count the transactions that write."""
    with psycopg.connect(url, autocommit=True) as db:
        [(first,)] = db.execute("SELECT txid_current()")
        with job.timed():
            yield
        [(last,)] = db.execute("SELECT txid_current()")
    job.figures["transactions"] = (last - first - 1) / job.size


def warm_up_ids(job: Job) -> list[str]:
    """The threads of an untimed first round, which fills each library's pool of connections."""
    return [f"warm-{id}" for id in job.threads]
