"""The command as a user installs it: in a new environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.cli.support import ROOT, environment


def call(*command, code=0):
    env = {name: value for name, value in environment().items() if name != "PYTHONPATH" and not name.startswith("GIT_")}
    env["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def pip(*arguments):
    call(sys.executable, "-m", "pip", "--quiet", *arguments)


@pytest.fixture
def repository(folder):
    """What a clone of the working tree would hold."""
    path = folder / "repository"
    shutil.copytree(ROOT / "actorgraph", path / "actorgraph")
    for file in ROOT.iterdir():
        if file.name in ("pyproject.toml", ".gitignore") or file.name.startswith(("README", "LICENSE")):
            shutil.copy(file, path)
    git = "git", "-C", path, "-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Everything"]):
        call(*git, *arguments)
    return path


def install_and_review(requirement, repository, folder):
    call(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip("--python", "venv/bin/python", "install", "--no-compile", requirement)
    shutil.rmtree(repository)
    shutil.copy(ROOT / "examples" / "code_review.py", folder)
    os.mkdir("code")
    (folder / "code" / "one.py").write_text("def bare():\n    pass\n")
    done = call("venv/bin/actorgraph", "run", "code_review.py:app", "--input", json.dumps({"path": "code"}))
    assert "one.py:1: bare has no docstring" in done.stdout


def test_a_wheel_holds_its_data_files_and_runs_the_review(repository, folder):
    pip("wheel", "--no-deps", "--wheel-dir", "dist", repository)
    (wheel,) = (folder / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert {"actorgraph/py.typed", "actorgraph/server/inspector/page.html"} <= set(archive.namelist())
    install_and_review(wheel, repository, folder)
    assert "pip install 'actorgraph[server]'" in call("venv/bin/actorgraph", "serve", "code_review.py", code=2).stderr
    assert not (folder / "actorgraph.db").exists()


def test_a_git_url_installs_and_runs_the_review(repository, folder):
    install_and_review(f"git+{repository.as_uri()}", repository, folder)
