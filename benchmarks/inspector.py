"""The time that the inspector takes to open a thread of 10,000 changes.

Run `python -m benchmarks.inspector` in a checkout, with `chromium` on the PATH. The thread is in SQLite, behind a
server in its own process. Each opening is a fresh load of the page, timed in the browser from the start of navigation.
The thread is *open* in the first frame that has its state, its last changes with their diff, and its latest turns on
the timeline. The earlier turns then load while the page is in use, until the timeline is *whole*.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import trio

import actorgraph as ag

TARGET_MS = 1000
# Resolves `window.timings` to the milliseconds until the thread is open, and until its timeline is whole.
STOPWATCH = """
window.timings = new Promise((resolve) => {
  const has = (selector) => document.querySelector(selector) !== null;
  const isOpen = () => ["#state .leaf", "#diff .edit", "#changes .fields:not(:empty)", ".bar"].every(has);
  let opened;
  const look = () => {
    if (isOpen()) opened ??= performance.now();
    if (opened && document.querySelector("#notes").childElementCount === 0) resolve([opened, performance.now()]);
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


async def fill(url: str, changes: int) -> None:
    async with ag.open_store(url) as store:
        for app in graphs():
            await app.thread(app.name, store).run({"size": changes}, max_steps=changes + 1)


async def serve_and_tell(url: str) -> None:
    from actorgraph.server import serve

    async with trio.open_nursery() as nursery:
        print(await nursery.start(partial(serve, graphs(), store=url, port=0)), flush=True)


@contextmanager
def server(url: str) -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.inspector", "--serve", url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().strip()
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
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        trio.run(serve_and_tell, options.serve)
        return
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/store.db"
        trio.run(fill, url, options.changes)
        print(f"{options.changes:,} changes; median and worst of {options.times}, against {TARGET_MS} ms to open")
        with server(url) as address, browser_page() as page:
            for app in graphs():
                found = [open_thread(page, address, app.name, options.changes) for _ in range(options.times)]
                opened, whole = zip(*found, strict=True)
                verdict = "met" if statistics.median(opened) < TARGET_MS else "MISSED"
                figures = (f"{statistics.median(each):6.0f} ms {max(each):6.0f} ms" for each in (opened, whole))
                print("  {:8} open {}   whole timeline {}  {}".format(app.name, *figures, verdict), flush=True)


if __name__ == "__main__":
    main()
