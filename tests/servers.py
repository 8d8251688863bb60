"""Real Redis, PostgreSQL, PgBouncer and nginx servers on loopback, for the tests to start, stop and crash."""

import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

PASSWORD = "s3cret-Pw"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_program(name, package):
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"), key=lambda path: -float(Path(path).parent.name))
    found = shutil.which(name, path=os.pathsep.join([*debian, os.environ.get("PATH", ""), "/usr/sbin"]))
    if found is None:
        pytest.skip(f"{name} is not installed (on Debian: apt-get install {package})")
    return found


class Server:
    """A context manager that runs the server, and removes its data at the end."""

    account = None

    def __enter__(self):
        # Not under pytest's folder, which another account may not enter.
        self.folder = Path(tempfile.mkdtemp(prefix="actorgraph-server-"))
        self.port = free_port()
        self.process = None
        try:
            self.create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)

    def create(self):
        pass

    def spawn(self, command):
        owner = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []} if self.account else {}
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **owner)

    def failure(self):
        return RuntimeError(f"The server did not start:\n{(self.folder / 'log').read_text()}")

    def start(self):
        self.process = self.spawn(self.command())
        deadline = time.monotonic() + 60
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure()
            time.sleep(0.02)

    def crash(self):
        """Stop the server without letting it save anything."""
        if self.process is not None:
            self.process.send_signal(self.crash_signal)
            self.process.wait()
            self.process = None


class RedisServer(Server):
    crash_signal = signal.SIGKILL
    databases = 4096

    def __init__(self, options=None):
        self.options = options or {}
        self.redis = pytest.importorskip("redis", reason="the redis extra is not installed")
        self.program = find_program("redis-server", "redis-server")
        self.used = 0

    def command(self):
        options = {"bind": "127.0.0.1", "port": self.port, "requirepass": PASSWORD, "databases": self.databases}
        options |= {"appendonly": "yes", "appendfsync": "always", "save": "", "auto-aof-rewrite-percentage": 0}
        options |= self.options
        return [self.program, *(word for name, value in options.items() for word in (f"--{name}", str(value)))]

    def url(self, database):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def client(self, url):
        return self.redis.Redis.from_url(url, socket_timeout=10)

    def answers(self):
        try:
            with self.client(self.url(0)) as client:
                return client.ping()
        except self.redis.RedisError:
            return False

    def new_store(self):
        self.used += 1
        return self.url(self.used % self.databases)

    def drop_store(self, url):
        with self.client(url) as client:
            client.flushdb()


class PostgresServer(Server):
    crash_signal = signal.SIGQUIT  # "immediate" shutdown, after which the server recovers from its log

    def __init__(self):
        self.psycopg = pytest.importorskip("psycopg", reason="the postgres extra is not installed")
        self.programs = Path(find_program("initdb", "postgresql")).resolve().parent
        self.used = 0

    def create(self):
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self.account = pwd.getpwnam("nobody")
            for path in (self.folder, self.folder / "password"):
                os.chown(path, self.account.pw_uid, self.account.pw_gid)
        options = ["-D", "data", "-U", "tester", "--pwfile=password", "--auth=md5", "-E", "UTF8", "--locale=C"]
        if self.spawn([self.programs / "initdb", *options, "--no-sync"]).wait():
            raise self.failure()

    def command(self):
        options = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200"]
        return [self.programs / "postgres", "-D", "data", "-p", str(self.port), *(f"--{text}" for text in options)]

    def url(self):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def client(self, url):
        return self.psycopg.connect(url, autocommit=True, connect_timeout=10)

    def answers(self):
        try:
            self.client(self.url()).close()
        except self.psycopg.OperationalError:
            return False
        return True

    def new_store(self):
        # A schema is as separate as a database, and far quicker to make.
        self.used += 1
        with self.client(self.url()) as client:
            client.execute(f"CREATE SCHEMA store_{self.used}")
        return f"{self.url()}?options=-csearch_path%3Dstore_{self.used}"


class PgBouncer(Server):
    """In transaction mode, with so few connections to `postgres` that its clients have to share them."""

    crash_signal = signal.SIGKILL
    pool_size = 2

    def __init__(self, postgres):
        self.postgres, self.account = postgres, postgres.account
        self.program = find_program("pgbouncer", "pgbouncer")
        self.used = 0

    def create(self):
        (self.folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = users\npool_mode = transaction\ndefault_pool_size = {self.pool_size}\n"
        )
        if self.account:
            for path in (self.folder, *self.folder.iterdir()):
                os.chown(path, self.account.pw_uid, self.account.pw_gid)

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def answers(self):
        try:
            self.postgres.client(self.url("postgres")).close()
        except self.postgres.psycopg.OperationalError:
            return False
        return True

    def new_store(self):
        # PgBouncer refuses the URL option that chooses a schema.
        self.used += 1
        with self.postgres.client(self.postgres.url()) as client:
            client.execute(f"CREATE DATABASE pooled_{self.used}")
        return self.url(f"pooled_{self.used}")


class Nginx(Server):
    """One process, with these `location` blocks."""

    crash_signal = signal.SIGKILL

    def __init__(self, locations):
        self.locations, self.program = locations, find_program("nginx", "nginx")

    def create(self):
        folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; error_log stderr; events {}\n"
            f"http {{ access_log off; {folders}\nserver {{ listen 127.0.0.1:{self.port};\n{self.locations}\n}} }}\n"
        )

    def command(self):
        return [self.program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
