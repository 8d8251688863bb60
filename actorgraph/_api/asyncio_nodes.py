"""`loop="asyncio"`: a node's code is wrapped so that, to the runtime, it is trio code like any other."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs

from actorgraph._actors.actor import Actor, started_actor
from actorgraph._actors.context import Context
from actorgraph._actors.link import on_asyncio
from actorgraph._actors.program import ActorFactory, Function, Node
from actorgraph._api.callables import is_async


def on_asyncio_loop(node: Node) -> Node:
    """The same node, with all that it and its handlers await run by asyncio."""
    body, on_error, on_cancel = node.body, node.on_error, node.on_cancel
    if isinstance(body, Function):
        body = attrs.evolve(body, fn=_wrapped(body.fn))
    elif isinstance(body, ActorFactory):
        body = ActorFactory(partial(_AsyncioActor, body.make))
    if isinstance(on_error, Function):
        on_error = attrs.evolve(on_error, fn=_wrapped(on_error.fn))
    return attrs.evolve(node, body=body, on_error=on_error, on_cancel=on_cancel and _wrapped(on_cancel))


def _wrapped(fn: Callable[..., Any]) -> Callable[..., Any]:
    if is_async(fn):
        return lambda *args: on_asyncio(partial(fn, *args))

    def plain(*args: Any) -> Any:
        """It runs where it always does, but it may be a lambda around an async function."""
        answer = fn(*args)
        return on_asyncio(lambda: answer) if inspect.isawaitable(answer) else answer

    return plain


class _AsyncioActor(Actor):
    """The user's `Actor` is made in asyncio too, since clients such as aiohttp's need a running loop for that."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    async def on_start(self) -> None:
        self._actor = await on_asyncio(partial(started_actor, self._make))

    async def receive(self, state: Any, ctx: Context) -> Any:
        return await on_asyncio(partial(self._actor.receive, state, ctx))

    async def on_stop(self) -> None:
        await on_asyncio(self._actor.on_stop)
