"""The time that the inspector takes to open a thread of 10,000 changes.

Run `python -m benchmarks.inspector` in a checkout, with `chromium` on the PATH. The thread is in SQLite, behind
`actorgraph serve`. Each opening is a fresh load of the page, timed in the browser from the start of navigation. The
*state* comes first. The thread is *open* once the page also has its last changes with their diff, and its latest turns
on the timeline. The earlier turns then load while the page is in use, until the timeline is *whole*.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import trio

import actorgraph as ag

TARGET_MS = 1000
# Resolves `window.timings` to the milliseconds until the state shows, the thread is open, and its timeline is whole.
STOPWATCH = """
window.timings = new Promise((resolve) => {
  const has = (selector) => document.querySelector(selector) !== null;
  const isOpen = () => ["#state .leaf", "#diff .edit", "#changes .fields:not(:empty)", ".bar"].every(has);
  let shown, opened;
  const look = () => {
    if (has("#state .leaf")) shown ??= performance.now();
    if (isOpen()) opened ??= performance.now();
    if (opened && document.querySelector("#notes").childElementCount === 0) resolve([shown, opened, performance.now()]);
    else requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
});
"""


@ag.state
class Work:
    size: int = ag.field()
    done: int = ag.field(reducer=ag.add)
    log: Sequence[str] = ag.field(reducer=ag.append)


async def step(state: Work) -> ag.Update[Work]:
    return ag.update(Work, done=1, log=[f"Finished item {state.done} with nothing to report."])


def graphs() -> list[ag.App[Work]]:
    loop = ag.Graph(Work, isolation="branch").add_node("step", step).add_edge(ag.START, "step")
    loop.add_conditional_edges("step", lambda s: "step" if s.done < s.size else ag.END, ["step", ag.END])
    fan_out = ag.Graph(Work, isolation="branch").add_node("step", step)
    fan_out.add_conditional_edges(ag.START, lambda s: [ag.Send("step", n) for n in range(s.size)], ["step"])
    return [loop.compile(name="loop"), fan_out.compile(name="fan-out")]


LOOP, FAN_OUT = APPS = graphs()


async def fill(url: str, changes: int) -> None:
    async with ag.open_store(url) as store:
        for app in APPS:
            await app.thread(app.name, store).run({"size": changes}, max_steps=changes + 1)


@contextmanager
def server(url: str) -> Iterator[str]:
    targets = ["benchmarks.inspector:LOOP", "benchmarks.inspector:FAN_OUT"]
    command = [sys.executable, "-m", "actorgraph", "serve", *targets, "--store", url, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield next(found[0] for line in process.stdout or () if (found := re.search(r"http://[\d.:]+", line)))
        finally:
            process.kill()


@contextmanager
def browser_page() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    from tests.server.inspector.conftest import OFFLINE

    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        page = playwright.chromium.launch(executable_path=path, args=OFFLINE).new_page()
        page.set_viewport_size({"width": 1280, "height": 800})
        page.add_init_script(STOPWATCH)
        yield page


def open_thread(page: Any, address: str, name: str, changes: int) -> list[float]:
    page.goto("about:blank")
    page.goto(f"{address}/#graph={name}&thread={name}")
    timings: list[float] = page.evaluate("window.timings")
    shown = page.inner_text("#position")
    assert shown == f"change {changes:,} of {changes:,}", shown
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=10_000)
    parser.add_argument("--times", type=int, default=7, help="How often each thread is opened.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/store.db"
        trio.run(fill, url, options.changes)
        print(f"{options.changes:,} changes; median and worst of {options.times}, against {TARGET_MS} ms to open")
        with server(url) as address, browser_page() as page:
            for app in APPS:
                found = [open_thread(page, address, app.name, options.changes) for _ in range(options.times)]
                state, opened, whole = zip(*found, strict=True)
                verdict = "met" if statistics.median(opened) < TARGET_MS else "MISSED"
                figures = (f"{statistics.median(each):6.0f} ms {max(each):6.0f} ms" for each in (state, opened, whole))
                print("  {:8} state {}   open {}   whole {}  {}".format(app.name, *figures, verdict), flush=True)


if __name__ == "__main__":
    main()
