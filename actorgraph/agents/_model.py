"""What the model nodes of all providers share."""

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol

import attrs
import trio

import actorgraph as ag
from actorgraph._errors import BadValue
from actorgraph.agents._functions import ToolLike, toolbox
from actorgraph.agents._history import Message
from actorgraph.agents._state import messages_of
from actorgraph.agents._tools import Tool, ToolCall

Stop = Literal["done", "tools", "length", "refusal", "pause"]

_CLOSING_TIME = 5


class IncompleteReply(ag.Error):
    """A reply's stream broke off. `__cause__` is the client's error, if it raised one. Asking again is safe."""


@attrs.frozen(kw_only=True)
class Reply:
    """A whole reply. `message` is in the provider's format, and `usage` is an update for a `Usage` channel.

    `stop` is `"tools"` if the model waits for `calls`, `"length"` if it ran out of tokens, `"refusal"`, `"pause"` if
    the provider wants to be asked again to go on, or else `"done"`.
    """

    message: Mapping[str, Any]
    text: str
    calls: Sequence[ToolCall]
    stop: Stop
    usage: Mapping[str, int]


class Reader(Protocol):
    """Puts one reply together from the events of its stream."""

    def feed(self, event: Message) -> Iterator[tuple[str, str]]:
        """Take an event in, and give the kind and text of what there is to emit."""

    def reply(self) -> Reply:
        """The reply. Raises `IncompleteReply` unless it came to a proper end."""


class Model(ABC):
    """A model behind an official async client. As a node, it replies to `messages` and adds to `usage`.

    `client` is the client, or a quick function from the run's `deps` to it. `params`, such as `temperature`, go into
    every request.
    """

    _client_name: ClassVar[str]
    _resource: ClassVar[tuple[str, ...]]
    _pauses: ClassVar[bool] = False
    _reserved: ClassVar[tuple[str, ...]] = ("messages", "stream", "tools")

    def __init__(self, client: Any, model: str, *, system: str | None = None, **params: Any) -> None:
        if not isinstance(model, str) or not model:
            raise ag.GraphError(f"{type(self).__name__} takes a client and then the model's name, not {model!r}.")
        if not callable(client):
            self._endpoint(client)
        self._client = client
        self._system = system
        self._params = {"model": model, **_checked(params, self._reserved)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._params['model']!r}>"

    async def __call__(self, state: Any, ctx: ag.Context) -> ag.Command:
        reply = await self.ask(ctx, messages_of(state))
        return ag.Command(update=update_of(reply), value={"text": reply.text, "stop": reply.stop})

    async def ask(
        self,
        ctx: ag.Context,
        messages: str | Sequence[Any],
        *,
        system: str | None = None,
        tools: Sequence[ToolLike] = (),
        **params: Any,
    ) -> Reply:
        """Make one request from inside a turn, and emit its text as it comes, with the kind `"token"`.

        A string is one user message. `tools` are offered, not run. Raises `IncompleteReply` if the stream breaks off,
        and the client's own errors before it begins. Cancellation closes the connection.
        """
        history = _plain([{"role": "user", "content": messages}] if isinstance(messages, str) else messages)
        if not history:
            raise BadValue('There is no message to reply to. Give input like {"messages": [{"role": "user", ...}]}.')
        for message in history:
            message.pop("id", None)  # A front end knows its messages by this, and providers refuse it.
        request = self._request(
            history,
            self._system if system is None else system,
            list(toolbox(tools).values()),
            {**self._params, **_checked(params, self._reserved)},
        )
        create = self._endpoint(self._client(ctx.deps) if callable(self._client) else self._client)
        stream = await create(**request, stream=True)
        return await _read(stream, self._reader(ctx, stream), ctx)

    def _endpoint(self, client: Any) -> Callable[..., Any]:
        found = client
        for name in (*self._resource, "create"):
            found = getattr(found, name, None)
        if not callable(found) or not inspect.iscoroutinefunction(getattr(client, "close", None)):
            raise ag.GraphError(
                f"{type(self).__name__} needs an {self._client_name}, and got {type(client).__name__}. Give one, or "
                "a function that picks it from the deps= of the run."
            )
        return found  # type: ignore[no-any-return]

    @abstractmethod
    def _request(self, history: list[Message], system: str | None, tools: list[Tool], params: Message) -> Message:
        """The arguments of a request, with a history that the provider accepts."""

    @abstractmethod
    def _reader(self, ctx: ag.Context, stream: Any) -> Reader: ...

    @abstractmethod
    def _result(self, id: str, text: str, failed: bool) -> Message:
        """The message that answers one call."""


def update_of(reply: Reply) -> dict[str, Any]:
    return {"messages": [reply.message], "usage": reply.usage}


def usage_of(input: int | None, cached: int | None, output: int | None) -> dict[str, int]:
    return {"requests": 1, "input_tokens": input or 0, "cached_tokens": cached or 0, "output_tokens": output or 0}


def ended_early() -> IncompleteReply:
    return IncompleteReply("The model's stream ended before its reply did. Ask again, as with retry= on the node.")


def ended_for(reason: str) -> IncompleteReply:
    return IncompleteReply(
        f"The model stopped for the reason {reason!r}, which is not known to mean a whole reply, so the reply was "
        "dropped. Look the reason up in the provider's documentation, or ask again."
    )


async def _read(stream: Any, reader: Reader, ctx: ag.Context) -> Reply:
    try:
        while (event := await _next(stream)) is not None:
            for kind, text in reader.feed(event.to_dict(warnings=False)):
                await ctx.emit(text, kind=kind)
    finally:
        await _close(stream)
    return reader.reply()


async def _next(stream: Any) -> Any:
    try:
        return await anext(stream, None)
    except Exception as error:
        raise IncompleteReply(f"The model's stream broke off: {type(error).__name__}: {error}") from error


async def _close(stream: Any) -> None:
    """A provider goes on generating, and charging, until the connection closes."""
    with trio.move_on_after(_CLOSING_TIME, shield=True), contextlib.suppress(Exception):
        await stream.close()
        # Reading to the end unwinds the async generators that a client's close() leaves suspended.
        while await anext(stream, None) is not None:
            pass


def _checked(params: Message, reserved: Sequence[str]) -> Message:
    for name in params.keys() & reserved:
        raise ag.GraphError(
            f"{name}= cannot be given, since each request streams and carries its own history and tools. Leave it "
            "out; tools go to create_agent or ask."
        )
    if params.get("n") not in (None, 1):
        raise ag.GraphError("A node takes one reply, so n= must be 1. For several, fan out with Send.")
    return params


def _plain(value: Any) -> Any:
    """A mutable copy, with the SDKs' response objects as the data that they were made from."""
    if isinstance(value, str):
        # A lone surrogate, as from a file's name, cannot be sent, and would fail each later request of its thread.
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(item) for item in value]
    return _plain(value.model_dump(mode="json", exclude_unset=True)) if hasattr(value, "model_dump") else value
