"""What to write in place of LangGraph's methods and arguments, for the errors that a ported program meets first."""

import functools
from collections.abc import Callable, Mapping
from typing import NoReturn, ParamSpec, TypeVar

from actorgraph._errors import BadType

P = ParamSpec("P")
T = TypeVar("T")

_THREAD = "app.thread(id, store)"
NOT_A_CONFIG = (
    "A node's second argument is an ag.Context, not LangGraph's config or runtime. Read ctx.deps, ctx.metadata or "
    "ctx.thread_id, or wrap the node in actorgraph.langchain.node(...)."
)

GRAPH = {
    "set_entry_point": "Write add_edge(ag.START, name).",
    "set_finish_point": "Write add_edge(name, ag.END).",
    "set_conditional_entry_point": "Write add_conditional_edges(ag.START, router, targets).",
    **dict.fromkeys(("invoke", "ainvoke", "astream"), "Compile it first, and write (await app.run(input)).state."),
}
APP = {
    "invoke": "Write (await app.run(input)).state, or in blocking code trio.run(app.run, input).state.",
    "ainvoke": "Write (await app.run(input)).state.",
    **dict.fromkeys(("batch", "abatch"), "Call app.run(input) for each input, in tasks of your own."),
    "astream": "Write `async with app.stream(input) as changes`, and `async for change in changes` inside it.",
    "astream_events": "Write `async with app.start(input) as run`, and read run.events() inside it.",
    **dict.fromkeys(("get_state", "aget_state"), f"Write await {_THREAD}.load()."),
    **dict.fromkeys(("get_state_history", "aget_state_history"), f"Write await {_THREAD}.history()."),
    **dict.fromkeys(("update_state", "aupdate_state"), f"Write await {_THREAD}.update(values)."),
    **dict.fromkeys(("get_graph", "aget_graph"), "Write app.mermaid(), app.dot() or app.topology()."),
    "with_config": "Give deps=, metadata= or max_steps= to each run.",
}
CONTEXT = dict.fromkeys(("get", "items", "keys", "copy", "context", "store", "stream_writer"), NOT_A_CONFIG)
COMPILE = {
    "checkpointer": f"Open a store with ag.open_store(url), and run {_THREAD}.",
    "store": "Pass your own database to each run in deps=.",
    "interrupt_after": "Name the next node in interrupt_before=, or await ctx.interrupt(...) in the node.",
}
NOT_A_STATE = "A run gives an ag.Result, not its state. Read result.state[...]."


def no_attribute(owner: object, name: str, instead: Mapping[str, str]) -> NoReturn:
    """For a `__getattr__`: raise the usual error, with a remedy if the name is one of LangGraph's."""
    problem = f"{type(owner).__name__!r} object has no attribute {name!r}"
    raise AttributeError(f"{problem}. {instead[name]}" if name in instead else problem, name=name, obj=owner)


def explaining(instead: Mapping[str, str]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Have a function refuse these keyword arguments with a remedy, and keep its signature."""

    def decorate(fn: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(fn)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            for name in kwargs.keys() & instead.keys():
                raise BadType(f"{fn.__name__}() has no argument {name!r}. {instead[name]}")
            return fn(*args, **kwargs)

        return checked

    return decorate
