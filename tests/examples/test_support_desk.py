"""The support desk, as a process that is killed halfway."""

import sys
import time
from contextlib import contextmanager

import httpx

from tests.distributed.fleet import ROOT, Process, free_port

TICKET = "/agents/graphs/desk/threads/t1"


@contextmanager
def desk(folder, hour):
    address = f"127.0.0.1:{free_port()}"
    example = ROOT / "examples" / "support_desk.py"
    with Process("env", "-C", folder, sys.executable, example, DESK_HOUR=str(hour), BIND=address) as process:
        process.expect("Running on")
        with httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as client:
            yield client


def post(client, path, text, id):
    return client.post(path, content=text, headers={"Message-Id": id})


def until(client, reached):
    deadline = time.monotonic() + 60
    while not reached(ticket := client.get(TICKET).json()):
        assert time.monotonic() < deadline, ticket
        time.sleep(0.05)
    return ticket


def asks(name):
    return lambda ticket: [question["name"] for question in ticket["interrupts"]] == [name]


def test_a_ticket_gets_a_quorum_a_message_an_escalation_and_a_follow_up(tmp_path):
    with desk(tmp_path, hour=1) as client:
        assert post(client, "/tickets/t1/messages", "Hello?", "0").status_code == 404
        opened = post(client, "/tickets/t1", "My kettle leaks", "1").json()
        for _ in range(2):
            assert post(client, "/tickets/t1/messages", "It cost 40 euros", "2").status_code == 204
        until(client, asks("agent"))
    with desk(tmp_path, hour=0.01) as client:
        assert post(client, "/tickets/t1", "My kettle leaks", "1").json() == opened
        (question,) = until(client, asks("manager"))["interrupts"]
        assert question["payload"] == ["My kettle leaks", "It cost 40 euros"]
        assert client.post(f"{TICKET}/answers", json={"id": question["id"], "value": True}).status_code == 202
        assert until(client, lambda ticket: ticket["due"] or ticket["status"] == "done")["state"]["approved"]
        state = until(client, lambda ticket: ticket["status"] == "done")["state"]
    assert state["opinions"] == ["billing advises a refund", "product advises a refund"]
    assert state["log"] == ["refunded", "asked whether all is well"]
