"""The two libraries behind one set of names, so that a test builds its graph once.

Only what docs/langgraph.md lists as spelled differently is adapted here.
"""

import contextvars
import functools

import trio
from langgraph import graph, types
from langgraph.checkpoint.memory import InMemorySaver

import actorgraph as ag

START, END = ag.START, ag.END
assert (graph.START, graph.END) == (START, END)


class Theirs:
    Graph, Send, Command, overwrite = graph.StateGraph, types.Send, types.Command, types.Overwrite
    interrupt = staticmethod(types.interrupt)

    @staticmethod
    def sent(fn):
        return fn

    @staticmethod
    def asking(fn):
        return fn

    @staticmethod
    def retry(attempts):
        return {"retry_policy": types.RetryPolicy(max_attempts=attempts, initial_interval=0, jitter=False)}

    @staticmethod
    def run(builder, input):
        return builder.compile().invoke(input)

    @staticmethod
    def converse(builder, *steps, **options):
        """The state and the open questions after each step: input as a dict, or else an answer."""
        app, config = builder.compile(checkpointer=InMemorySaver(), **options), {"configurable": {"thread_id": "t"}}
        seen = []
        for step in steps:
            state = app.invoke(step if isinstance(step, dict | None) else types.Command(resume=step), config)
            seen.append((state, [question.value for question in state.pop("__interrupt__", ())]))
        return seen


_ctx = contextvars.ContextVar("ctx")


class Ours:
    Graph, Send, Command, overwrite = ag.Graph, ag.Send, ag.Command, staticmethod(ag.overwrite)

    @staticmethod
    def interrupt(payload):
        return _ctx.get().sync.interrupt("question", payload)

    @staticmethod
    def sent(fn):
        return lambda state, ctx: fn(ctx.input)

    @staticmethod
    def asking(fn):
        def node(state, ctx):
            _ctx.set(ctx)
            return fn(state)

        return node

    @staticmethod
    def retry(attempts):
        return {"retry": ag.Retry(attempts=attempts, delay=0)}

    @staticmethod
    def run(builder, input):
        return ag.thaw(trio.run(builder.compile().run, input).state)

    @staticmethod
    def converse(builder, *steps, **options):
        return trio.run(functools.partial(_converse, builder.compile(**options), steps))


async def _converse(app, steps):
    seen, questions = [], ()
    async with ag.open_store("memory://") as store:
        thread = app.thread("t", store)
        for step in steps:
            answers = {question.id: True if step is None else step for question in questions}
            result = await thread.run(step if isinstance(step, dict) else ag.Resume(answers))
            questions = result.interrupts
            seen.append((ag.thaw(result.state), [ag.thaw(q.payload) for q in questions if q.payload is not None]))
    return seen
