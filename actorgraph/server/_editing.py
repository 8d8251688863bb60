"""The routes that change a thread without running it: signal, update, fork and delete."""

import os

from starlette.responses import Response

import actorgraph as ag
from actorgraph._errors import BadValue
from actorgraph._threads.listing import has_no_graph
from actorgraph._threads.store import backend_of
from actorgraph._threads.stored import ThreadExists, check_thread_id
from actorgraph.server._call import Call
from actorgraph.server._replies import Refusal, change_json, reply, snapshot_json
from actorgraph.server._requests import bad_request, bad_values
from actorgraph.server._runs import ask_application
from actorgraph.server._stream import DELETED


async def signal(call: Call) -> Response:
    """Store a message for `ctx.receive`, and wake the thread if it waits for that name."""
    thread, name = await call.existing_thread(), call.body["name"]
    with bad_values():
        await call.host.signal(call.graph.app, thread.id, name, call.body["value"], call.key)
    return reply({"thread": thread.id, "name": name}, 202)


async def update(call: Call) -> Response:
    """Change the state of a thread that is not running."""
    await call.require("read")
    reduced, replaced = call.body["update"] or {}, call.body["overwrite"] or {}
    if not (reduced or replaced):
        raise bad_request("The body names no field to change. Give 'update', or 'overwrite' to bypass the reducers.")
    for name in reduced.keys() & replaced.keys():
        raise bad_request(f"The field {name[:100]!r} is in both 'update' and 'overwrite'. Give it once.")
    if reduced:
        _refuse_a_key(call, "Use 'overwrite', which is safe to repeat")
    thread = await call.existing_thread()
    return reply(change_json(call.graph, await thread.update(call.graph.exposure.update(reduced, replaced))))


async def fork(call: Call) -> Response:
    """Copy a thread, up to a commit or a question, into a new one that waits to be resumed."""
    at, question = call.body["at"], call.body["question"]
    with bad_values():
        id = os.urandom(16).hex() if call.body["id"] is None else check_thread_id(call.body["id"])
    if at is not None and question is not None:
        raise bad_request("A fork goes back to a commit or to a question. Give 'at' or 'question', not both.")
    if call.body["id"] is None:
        _refuse_a_key(call, "Give the fork an 'id', so that a repeat gets 409")
    await call.require("read")
    await call.require("fork", thread=id)
    await call.require("run", thread=id)
    source = await call.existing_thread()
    fixed = (await ask_application(call, id, "run")).get("metadata")
    metadata = {**(await source.info()).metadata, **fixed} if fixed else None
    try:
        made = await source._fork(id, at, question, metadata)
    except BadValue as error:
        raise Refusal(404, "seq_not_found" if question is None else "question_not_found", str(error)) from None
    except ThreadExists as error:
        raise Refusal(409, "thread_exists", str(error)) from None
    return reply(snapshot_json(call.graph, await made.load()), 201)


def _refuse_a_key(call: Call, remedy: str) -> None:
    """A client that sends a key believes that it may retry."""
    if "idempotency-key" in call.request.headers:
        problem = "This route keeps no Idempotency-Key, and a repeat of this request would take effect again."
        raise bad_request(f"{problem} {remedy}, or drop the header.")


async def delete(call: Call) -> Response:
    """Delete a thread that is not running."""
    thread = call.thread
    try:
        await call.graph.require(thread)
    except ag.StoreError:
        if not await has_no_graph(backend_of(call.host.store), thread.id):
            raise
        await call.require_without_graph("delete", thread.id)
    streams = [stream for stream in call.service.streams if stream.thread.id == thread.id]
    await call.host.delete(thread.id)
    for stream in streams:
        stream.end(DELETED)
    return Response(status_code=204)
