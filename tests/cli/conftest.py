import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which holds only the graphs."""
    shutil.copy(Path(__file__).with_name("flows.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path
