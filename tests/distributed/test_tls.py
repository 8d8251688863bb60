"""The command reaches Temporal through a proxy that ends TLS and asks for a client certificate."""

import ssl
from contextlib import suppress

import hpack
import httpx
import pytest
import trio
import trustme

from tests.distributed.fleet import free_port

PREFACE_BYTES, HEADERS = 24, 1


class Proxy:
    """Keeps what each connection sent. `files` has the path for each of the command's options."""

    def __init__(self, target, folder):
        self._port, self._sent = int(target.partition(":")[2]), []
        authority = trustme.CA()
        self._context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._context.set_alpn_protocols(["h2"])
        self._context.verify_mode = ssl.CERT_REQUIRED
        authority.configure_trust(self._context)
        authority.issue_cert("127.0.0.1").configure_cert(self._context)
        client = authority.issue_cert("worker.example")
        pems = {"ca": authority.cert_pem, "cert": client.cert_chain_pems[0], "key": client.private_key_pem}
        for name, pem in {**pems, "stranger": trustme.CA().cert_pem}.items():
            pem.write_to_path(folder / name)
        self.files = {f"--tls-{name}": folder / name for name in pems}

    async def relay(self, plain):
        self._sent.append(sent := bytearray())

        async def pump(source, sink, kept):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    kept += data
                    await sink.send_all(data)
            nursery.cancel_scope.cancel()

        outside = trio.SSLStream(plain, self._context, server_side=True, https_compatible=True)
        async with await trio.open_tcp_stream("127.0.0.1", self._port) as inside, trio.open_nursery() as nursery:
            nursery.start_soon(pump, outside, inside, sent)
            nursery.start_soon(pump, inside, outside, bytearray())

    def calls(self):
        """The headers of each HTTP/2 request."""
        for sent in self._sent:
            decoder, at = hpack.Decoder(), PREFACE_BYTES
            while (end := at + 9 + int.from_bytes(sent[at : at + 3])) <= len(sent):
                if sent[at + 3] == HEADERS:
                    yield dict(decoder.decode(bytes(sent[at + 9 : end])))
                at = end


@pytest.fixture
async def proxy(fleet, nursery):
    proxy = Proxy(fleet.temporal, fleet.folder)
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, proxy.relay, listeners)
    fleet.temporal = f"127.0.0.1:{listeners[0].socket.getsockname()[1]}"
    return proxy


def words(options):
    return [word for option, value in options.items() if value is not None for word in (option, value)]


async def test_a_worker_and_a_front_end_use_their_certificates_and_send_the_api_key(fleet, proxy):
    port, secure = free_port(), [*words(proxy.files), "--api-key", "s3cret"]
    worker, front = fleet.command("worker", *secure), fleet.command("serve", "--port", port, *secure)
    await trio.to_thread.run_sync(worker.expect, "Worker ready")
    await trio.to_thread.run_sync(front.expect, "Serving")
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        reply = await http.post(f"http://127.0.0.1:{port}/graphs/counting/threads/t/runs?wait")
    assert reply.json()["state"]["n"] == 5
    calls = list(proxy.calls())
    methods = {call[":path"].rpartition("/")[2] for call in calls}
    assert {"SignalWithStartWorkflowExecution", "PollActivityTaskQueue"} <= methods
    assert {call.get("authorization") for call in calls} == {"Bearer s3cret"}
    assert "s3cret" not in worker.output() + front.output()


@pytest.mark.parametrize(
    ("changed", "code", "message"),
    [
        ({"--tls-ca": "stranger"}, 1, "UnknownIssuer"),
        ({"--tls-cert": None, "--tls-key": None}, 1, "TLS"),
        ({"--tls-key": None}, 2, "both --tls-cert and --tls-key"),
        ({"--tls-key": "cert"}, 2, "holds no private key"),
        ({"--tls-ca": "missing"}, 2, "does not exist"),
    ],
)
async def test_wrong_certificates_are_explained_and_no_call_gets_through(fleet, proxy, changed, code, message):
    options = {**proxy.files, **{option: name and fleet.folder / name for option, name in changed.items()}}
    worker = fleet.command("worker", *words(options))
    assert await trio.to_thread.run_sync(worker.child.wait, 60) == code
    assert message in worker.output() and "Traceback" not in worker.output()
    assert not list(proxy.calls())
