"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"  # its blocks are files, which test_tutorial.py saves and runs
FENCE = re.compile(r"^([ \t]*)```(\w*)[^\n]*\n(.*?)^\1```[ \t]*$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def script_of(text):
    """The Python blocks, each on its own line of the page, so that a traceback points into the page."""
    script = ""
    for block in FENCE.finditer(text):
        if block[2] == "python":
            script += "\n" * (text.count("\n", 0, block.start(3)) - script.count("\n")) + textwrap.dedent(block[3])
    return script


def anchors_of(page):
    headings = re.findall(r"^#+ +(.*)", FENCE.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", text_of(page)))
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", prose):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors_of(target)):
            yield link


SCRIPTS = [page for page in PAGES if page != TUTORIAL and script_of(text_of(page))]


@pytest.mark.parametrize("page", SCRIPTS, ids=lambda page: page.name)
def test_the_python_blocks_of_a_page_run(page, tmp_path):
    script, folder = tmp_path / f"{page.stem}_page.py", tmp_path / "empty"
    script.write_text(script_of(text_of(page)), encoding="utf-8")
    folder.mkdir()
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, script], cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(ROOT / "README.md")] == []


def test_blocks_keep_their_line_numbers_and_other_languages_are_left_out():
    text = "# Title\n```sh\nls\n```\n```python\na = 1\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert script_of(text).splitlines() == ["", "", "", "", "", "a = 1", "", "", "", "b = 2"]


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `top`\n[a](gone.md) [b](#the-top) [c](page.md#gone) [d](https://example.org) `f[x](y)`\n")
    assert list(broken_links(page)) == ["gone.md", "page.md#gone"]
