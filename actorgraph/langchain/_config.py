"""What LangChain code gets from a run: its `config`, its `runtime`, and a callback that streams tokens."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, TypeVar
from uuid import UUID

import attrs
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs

import actorgraph as ag
from actorgraph._errors import BadType
from actorgraph._state.messages import FRONT_END

T = TypeVar("T")


@attrs.frozen
class Runtime:
    """What a parameter named `runtime` gets."""

    context: Any
    store: Any
    stream_writer: Callable[[Any], None]


def runtime_of(deps: Any) -> Runtime:
    given = deps if isinstance(deps, Mapping) else {}
    return Runtime(given.get("context"), given.get("store"), _write)


def _write(chunk: Any) -> None:
    ag.current_context().sync.emit(chunk)


def config_of(deps: Any, thread_id: str | None) -> RunnableConfig:
    """The run's `deps["config"]`, with the thread's id unless that gives one."""
    given: Any = deps.get("config") if isinstance(deps, Mapping) else None
    if not isinstance(given, Mapping | None):
        raise BadType(f'deps["config"] must be a RunnableConfig, which is a dict, not a {type(given).__name__}.')
    own: RunnableConfig = {"configurable": {} if thread_id is None else {"thread_id": thread_id}}
    # One id cannot name the trace of every node.
    return merge_configs(own, {key: value for key, value in (given or {}).items() if key != "run_id"})  # type: ignore[arg-type]


def run_settings(deps: Any, thread_id: str | None) -> dict[str, Any]:
    """What the whole run has in `configurable`."""
    given = deps.get("config") if isinstance(deps, Mapping) else None
    return {"thread_id": thread_id, **(given or {}).get("configurable", {})}


def turn_config(ctx: ag.Context) -> RunnableConfig:
    """The config for a turn. In a graph that a node has called, that is the config of the call."""
    inherited = ensure_config()
    if _TOKENS in getattr(inherited.get("callbacks"), "handlers", ()) and ctx.path:
        return inherited
    return merge_configs(config_of(ctx.deps, ctx.thread_id), {"callbacks": [_TOKENS]})


@attrs.define
class _Reply:
    """What one call of a model has said so far."""

    _owes_id: bool
    has_begun: bool = False
    _id: str | None = None

    def emit(self, message: Any) -> None:
        self.has_begun, emit = True, ag.current_context().sync.emit
        if self._id is None or self._id.startswith("lc_"):  # As in the whole reply, the provider's id wins.
            self._id = message.id or self._id
        for kind, text in _texts(message):
            if self._owes_id and self._id is not None:
                emit(self._id, kind="message_id")
            self._owes_id = False
            emit(text, kind=kind)


class _Tokens(BaseCallbackHandler):
    """Emits what a model says, in the turn that asked it. A call with the tag `nostream` is left out.

    In a conversation with a front end, it first emits the reply's id, under which the front end is to show the text.
    """

    run_inline = True

    def __init__(self) -> None:
        # The calls under way that may be emitted.
        self._calls: dict[UUID, _Reply] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, tags: Any = None, **_: Any) -> None:
        if "nostream" not in (tags or ()):
            self._calls[run_id] = _Reply(any(FRONT_END in each.response_metadata for each in messages[0]))

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if run_id in self._calls:
            self._calls[run_id].emit(chunk.message)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        reply = self._calls.pop(run_id, None)
        if reply is not None and not reply.has_begun and response.generations[0]:
            reply.emit(response.generations[0][0].message)  # type: ignore[union-attr]

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._calls.pop(run_id, None)

    # A model streams, even under `invoke`, if one of its callbacks has these two methods.

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output


def _texts(message: Any) -> Iterator[tuple[str, str]]:
    if not isinstance(message.content, str) or message.additional_kwargs:
        for block in message.content_blocks:
            if block["type"] == "reasoning" and block.get("reasoning"):
                yield "thinking", block["reasoning"]
    if text := str(message.text):
        yield "token", text


# There is one, so that a call inside a nested graph, which inherits its caller's callbacks, is emitted once.
_TOKENS = _Tokens()
