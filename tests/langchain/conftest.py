import pytest


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    """LangGraph uploads each run if the environment says so."""
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
