"""Fresh stores of every kind, and the rule that nothing is skipped in CI."""

import os

import pytest

from tests.servers import PgBouncer, PostgresServer, RedisServer

PERSISTENT = ["file", "sqlite", "redis", "postgres"]


def _forbid_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI", "").lower() == "true":
        reason = report.longrepr[-1] if isinstance(report.longrepr, tuple) else report.longrepr
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped when CI=true. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres_server):
    with PgBouncer(postgres_server) as server:
        yield server


@pytest.fixture
def memory_url():
    return "memory://"


@pytest.fixture
def file_url(tmp_path):
    return (tmp_path / "store").as_uri()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture
def redis_url(redis_server):
    url = redis_server.new_store()
    yield url
    redis_server.drop_store(url)


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_store()


@pytest.fixture
def pgbouncer_url(pgbouncer):
    return pgbouncer.new_store()


@pytest.fixture(params=["memory", *PERSISTENT])
def store_url(request):
    """The URL of a new, empty store, of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=PERSISTENT)
def persistent_url(request):
    """The URL of a new, empty store, of each kind that outlives its process."""
    return request.getfixturevalue(f"{request.param}_url")
