"""The manual's recipe, with the command behind a real nginx, and Chromium on its origin and on another."""

import re
from pathlib import Path

import httpx
import pytest

from tests.cli.support import started
from tests.server.inspector.conftest import chromium
from tests.servers import Nginx

ROOT = Path(__file__).parents[2]
RECIPE = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/proxy.md").read_text(), re.DOTALL)[1]
BLANK = "location / { default_type text/html; return 200 '<title>front end</title>'; }"
TOKEN = {"Authorization": "Bearer secret"}

# The run never ends, so a proxy that held the stream back would never pass its token on.
WATCH_AND_CANCEL = """async ([thread, headers]) => {
  const post = (route, body) => fetch(thread + route, {
    method: "POST", headers: { ...headers, "Content-Type": "application/json" }, body: JSON.stringify(body),
  });
  const stream = await fetch(`${thread}/events`, { headers, signal: AbortSignal.timeout(30000) });
  const reader = stream.body.pipeThrough(new TextDecoderStream()).getReader();
  const started = await (await post("/runs", { input: { mode: "hang" } })).json();
  for (let text = ""; !text.includes('"tick"'); ) {
    const { value, done } = await reader.read();
    if (done) throw new Error(text);
    text += value;
  }
  await reader.cancel();
  const busy = await post("/runs", {});
  await post("/cancel", {});
  const deleted = await fetch(thread, { method: "DELETE", headers });
  return [started.thread, busy.status, busy.headers.get("Retry-After"), deleted.status, (await fetch(thread)).status];
}"""

browser = pytest.fixture(chromium, scope="module", name="browser")


def serve(*options, token=""):
    env = {"ACTORGRAPH_TOKEN": token, "PYTHONPATH": str(ROOT)}
    return started("serve", "tests.server.support:APP", "--port", "0", "--store", "memory://", *options, env=env)


def address_of(server):
    return server.stdout.readline().decode().split()[-1].rstrip("/")


@pytest.fixture(scope="module")
def front_end():
    with Nginx(BLANK) as site:
        yield site.url()


@pytest.fixture(scope="module")
def site(front_end):
    """The recipe under its prefix, and with none."""
    with serve("--root-path", "/agents", "--allow-origin", front_end, token="secret") as server:
        recipe = RECIPE.replace("http://127.0.0.1:8000", address_of(server))
        with Nginx(recipe + recipe.replace("location /agents/", "location /")) as proxy:
            yield proxy.url()


@pytest.fixture(scope="module")
def page(browser):
    with browser.new_page() as page:
        yield page


@pytest.mark.parametrize("prefix", ["/agents", ""])
@pytest.mark.parametrize("same_origin", [True, False])
def test_a_page_runs_watches_and_deletes_a_thread_through_nginx(page, site, front_end, prefix, same_origin):
    page.goto(f"{site}/healthz" if same_origin else front_end)
    thread = f"{site}{prefix}/graphs/work/threads/a%2Fb%20%3F"
    assert page.evaluate(WATCH_AND_CANCEL, [thread, TOKEN]) == ["a/b ?", 409, "1", 204, 401]


def test_a_page_on_an_origin_that_is_not_listed_can_do_nothing(page, site):
    thread = f"{site}/agents/graphs/work/threads/unlisted"
    with Nginx(BLANK) as other:
        page.goto(other.url())
        post = "([url, headers]) => fetch(url, { method: 'POST', headers }).then(() => 'sent', (error) => error.name)"
        assert page.evaluate(post, [f"{thread}/runs", TOKEN]) == "TypeError"
    assert httpx.get(thread, headers=TOKEN, trust_env=False).status_code == 404


def test_the_prefix_has_the_inspector_its_document_and_large_bodies(site):
    with httpx.Client(base_url=site, headers=TOKEN, trust_env=False, follow_redirects=True, timeout=60) as client:
        assert client.get("/agents").url.path == "/agents/" and "<script" in client.get("/agents/").text
        assert client.get("/agents/openapi.json").json()["servers"] == [{"url": "/agents"}]
        body = {"input": {"mode": "x" * 2**21}}
        assert client.post("/agents/graphs/work/threads/large/runs", json=body).status_code == 202


def test_a_server_with_no_token_refuses_the_recipe_but_cannot_notice_a_bare_proxy():
    with serve("--root-path", "/agents") as server:
        address = address_of(server)
        bare = f"location / {{ proxy_pass {address}; }}"
        with Nginx(RECIPE.replace("http://127.0.0.1:8000", address) + bare) as proxy:
            replies = [httpx.get(f"{proxy.url()}{path}", trust_env=False) for path in ("/agents/graphs", "/graphs")]
    assert [reply.status_code for reply in replies] == [403, 200]
