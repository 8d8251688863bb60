"""The manual's client, as a native EventSource in Chromium, through a drop and a fault of the store."""

import queue
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import trio

import actorgraph as ag
from actorgraph.server import serve
from actorgraph.stores import open_backend
from tests.server.inspector.conftest import chromium
from tests.server.scripted import Script

PAGE = (Path(__file__).parents[2] / "docs/streams.md").read_text()
CLIENT, HOOK = (re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1] for language in ("js", "python"))
WATCH = f"""() => {{
  {CLIENT}
  window.errors = [];
  window.shown = [];
  window.source = watch("/graphs/work/threads/ada:1", (turn, text) => shown.push(text));
  source.addEventListener("error", ({{ data }}) => data && errors.push(JSON.parse(data).error));
}}"""

browser = pytest.fixture(chromium, scope="module", name="browser")


class Unsteady:
    def __init__(self, backend):
        self._backend, self.is_down = backend, False

    def __getattr__(self, name):
        return getattr(self._backend, name)

    async def head(self, thread):
        if self.is_down:
            raise ag.StoreError("The store is down.")
        return await self._backend.head(thread)


async def answer_through_a_fault(urls, steps):
    exec(HOOK, manual := {})
    app, next_step = (script := Script()).graph("a"), partial(trio.to_thread.run_sync, steps.get)
    async with (
        open_backend("memory://") as backend,
        ag.open_store(unsteady := Unsteady(backend)) as store,
        ag.open_host(store, drain=0) as host,
    ):
        serving = partial(serve, [app], host=host, authorize=manual["authorize"])
        async with trio.open_nursery() as first:
            url = await first.start(partial(serving, port=0))
            await host.start(app, {}, thread="ada:1")
            await script.say("a", "one ")
            urls.put(url)
            await next_step()
            first.cancel_scope.cancel()
        unsteady.is_down = True
        await script.say("a", "two ")
        async with trio.open_nursery() as second:
            await second.start(partial(serving, port=int(url.rpartition(":")[2])))
            await next_step()
            unsteady.is_down = False
            await script.say("a", "three")
            await next_step()
            second.cancel_scope.cancel()


def test_an_event_source_signs_in_by_cookie_and_comes_back_after_a_fault_with_each_token_once(browser):
    urls, steps = queue.Queue(), queue.Queue()
    with ThreadPoolExecutor(1) as pool, browser.new_page() as page:
        server = pool.submit(trio.run, answer_through_a_fault, urls, steps)
        try:
            page.goto(f"{(url := urls.get(timeout=60))}/healthz")
            page.evaluate(WATCH)
            page.wait_for_function("() => source.readyState === EventSource.CLOSED")
            page.context.add_cookies([{"name": "session", "value": "c2VjcmV0", "url": url}])
            page.evaluate(WATCH)
            page.wait_for_function("() => shown.length === 1")
            steps.put("drop the connection, and take the store down")
            page.wait_for_function("() => errors.includes('store_error')")
            steps.put("bring it back")
            page.wait_for_function("() => shown.at(-1).endsWith('three')")
            assert page.evaluate("shown") == ["one ", "one two ", "one two three"]
        finally:
            for _ in range(3):
                steps.put("end")
        server.result()
