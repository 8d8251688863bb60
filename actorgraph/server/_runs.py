"""The routes that start, resume and cancel runs. Every run that a request begins goes through this file."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

import actorgraph as ag
from actorgraph._actors.events import describe
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._errors import BadType, BadValue
from actorgraph._host.admission import OnBusy
from actorgraph._threads.store import redact_of
from actorgraph._values.json_view import to_json
from actorgraph.server._call import Call
from actorgraph.server._guard import Action
from actorgraph.server._hosts import RunHandle
from actorgraph.server._replies import reply
from actorgraph.server._served import ServedGraph


async def start_run(
    call: Call,
    input: Mapping[str, Any] | None,
    *,
    metadata: Mapping[str, Any] | None = None,
    on_busy: OnBusy = "reject",
    discard: bool = False,
    key: str | None = None,
) -> RunHandle:
    """Start a run with a client's input. The caller has checked the action `run`."""
    call.graph.exposure.check_input(input)
    await call.require("cancel", when=discard or on_busy == "cancel")
    options = await _options(call, "run", metadata)
    if key is not None:
        options["key"] = key
    app, thread = call.graph.app, call.thread.id
    return await call.host.start(app, input, thread=thread, on_busy=on_busy, discard=discard, **options)


async def resume_run(call: Call, answers: Mapping[str, Any] | None) -> RunHandle:
    """Go on with the thread's unfinished work. The caller has checked the action `resume`."""
    await call.require("answer", when=answers)
    thread = await call.existing_thread()
    options = await _options(call, "resume")
    app, input = call.graph.app, ag.Resume(answers or None)
    return await call.host.start(app, input, thread=thread.id, on_busy="reject", discard=False, **options)


async def _options(call: Call, action: Action, metadata: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The options of the request's run. The application's metadata goes over the client's, or else the thread's."""
    chosen = await ask_application(call, call.thread.id, action)
    if fixed := chosen.get("metadata"):
        if metadata is None:
            with suppress(ag.ThreadNotFound):
                metadata = (await call.thread.info()).metadata
        metadata = {**(metadata or {}), **fixed}
    return {**call.service.options, **chosen, "metadata": metadata}


async def ask_application(call: Call, thread: str, action: Action) -> Mapping[str, Any]:
    """What `run_options` returns, checked."""
    if (hook := call.service.run_options) is None:
        return {}
    returned = hook(call.request, call.graph.name, thread, action)
    chosen = await returned if inspect.isawaitable(returned) else returned
    if not isinstance(chosen, Mapping) or not isinstance(chosen.get("metadata", {}), Mapping):
        raise BadType('run_options must return a mapping such as {"metadata": {...}, "deps": ...}, or {} for none.')
    for name in chosen.keys() - {"metadata", "deps"}:
        raise BadValue(f"run_options returned {name!r}. It can set only 'metadata' and 'deps'.")
    if "deps" in chosen and not isinstance(call.host, ag.Host):
        raise BadValue("run_options returned deps, which cannot follow a run to a fleet. Give deps to its workers.")
    return chosen


async def start(call: Call) -> Response:
    """Start a run."""
    await call.require("read", when=call.waits)
    options = {name: call.body[name] for name in ("metadata", "on_busy", "discard")}
    return await _accepted(call, await start_run(call, call.body["input"], key=call.key, **options))


async def resume(call: Call) -> Response:
    """Go on with a thread's unfinished work."""
    await call.require("read", when=call.waits)
    return await _accepted(call, await resume_run(call, call.body["answers"]))


async def answer(call: Call) -> Response:
    """Answer a question."""
    await call.require("read", when=call.waits)
    thread, body = await call.existing_thread(), call.body
    options = await _options(call, "answer")
    if options["metadata"] is None:
        del options["metadata"]
    run = await call.host.answer(call.graph.app, thread.id, body["id"], body["value"], **options)
    return await _accepted(call, run)


async def cancel(call: Call) -> Response:
    """Cancel a thread's run, queued input and questions."""
    thread, host = await call.existing_thread(), call.host
    await host.cancel(call.graph.app, thread.id)
    snapshot = await host.wait(call.graph.app, thread.id)
    return reply({"thread": thread.id, "status": snapshot.status})


async def _accepted(call: Call, run: RunHandle) -> Response:
    named = {"run_id": run.id, "thread": call.names["thread"]}
    if not call.waits:
        return reply({**named, "queued": run.queued}, 202)
    outcome = None
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_cancel_on_disconnect, call.request, nursery.cancel_scope)
            outcome = await _outcome(run, call.graph, call.host.store)
            nursery.cancel_scope.cancel()
    if outcome is None:
        raise ClientDisconnect
    return reply({**named, **outcome})


async def _cancel_on_disconnect(request: Request, scope: trio.CancelScope) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


async def _outcome(run: RunHandle, graph: ServedGraph, store: ag.Store) -> dict[str, Any]:
    try:
        result = await run.wait()
    except ag.RunError as error:
        state, failure = graph.exposure.state(error.state), describe(error, redact_of(store))
        return {"status": "failed", "state": state, "value": None, "interrupts": [], "error": failure}
    return {
        "status": result.status,
        "state": graph.exposure.state(result.state),
        "value": to_json(getattr(result, "value", None)),
        "interrupts": to_json(result.interrupts),
        "error": getattr(result, "error", None),
    }
