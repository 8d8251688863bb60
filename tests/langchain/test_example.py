"""examples/langchain_fastapi.py, under uvicorn."""

import json
import runpy
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import uvicorn

from tests.langchain.support import Scripted, asks_for

EXAMPLE = Path(__file__).parents[2] / "examples" / "langchain_fastapi.py"


class Support(Scripted):
    def bind_tools(self, tools):
        return self


def script(messages):
    last = messages[-1]
    if last.text == "fail":
        raise ConnectionError
    if last.text == "refund":
        return asks_for(("refund", {"order": 7, "euros": 20}))
    return "word " * 1000 if last.text == "long" else f"Noted: {last.text}"


@contextmanager
def serving(store_url, calls):
    model = Support.model_construct(script=script, calls=calls)
    server = uvicorn.Server(uvicorn.Config(runpy.run_path(EXAMPLE)["create_web"](model, store_url), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        base = f"http://127.0.0.1:{listener.getsockname()[1]}/chats/c1"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx.Client(base_url=base, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def lines(response):
    return [json.loads(line) for line in response.raise_for_status().text.splitlines()]


def text(response):
    return "".join(line["token"] for line in lines(response))


def test_it_streams_tokens_and_an_approval_outlives_the_server(sqlite_url):
    calls = []
    with serving(sqlite_url, calls) as client:
        assert lines(client.post("/messages", json={"text": "hi"})) == [{"token": "Noted:"}, {"token": " hi"}]
        (asked,) = lines(client.post("/messages", json={"text": "refund"}))
        assert asked["refund"] == {"order": 7, "euros": 20}
        assert client.post("/messages", json={"text": "hi"}).status_code == 409
    with serving(sqlite_url, calls) as client:
        yes = {"question": asked["question"], "approved": True}
        assert text(client.post("/answers", json=yes)) == "Noted: Refunded 20 euros for order 7."
        assert client.post("/answers", json=yes).status_code == 404
        (asked,) = lines(client.post("/messages", json={"text": "refund"}))
        no = {"question": asked["question"], "approved": False}
        assert text(client.post("/answers", json=no)) == "Noted: A person refused the refund."
    assert len(calls) == 5


def test_a_long_reply_is_whole_and_a_chat_goes_on_after_a_failure_and_a_hang_up(sqlite_url):
    with serving(sqlite_url, []) as client:
        assert text(client.post("/messages", json={"text": "long"})) == "word " * 1000
        assert [line.keys() for line in lines(client.post("/messages", json={"text": "fail"}))] == [{"error"}]
        with client.stream("POST", "/messages", json={"text": "long"}) as response:
            assert json.loads(next(response.iter_lines())) == {"token": "word"}
        while (response := client.post("/messages", json={"text": "hi"})).status_code == 409:
            pass
        assert text(response) == "Noted: hi"
