"""A scripted LangChain chat model, and graphs that both libraries can build."""

import asyncio
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.graph import MessagesState

import actorgraph as ag
from actorgraph import langchain


class Scripted(BaseChatModel):
    """Replies with `script(messages)`, which gives text or an `AIMessage`. It streams word by word."""

    script: Callable
    calls: list

    @property
    def _llm_type(self):
        return "scripted"

    def _reply(self, messages):
        self.calls.append(messages[-1].text)
        reply = self.script(messages)
        return AIMessage(reply) if isinstance(reply, str) else reply

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self._reply(messages)
        for word in reply.text.replace(" ", "\0 ").split("\0"):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=reply.tool_calls))

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in self._stream(messages):
            await asyncio.sleep(0)
            yield chunk


def model(script="one two", **options):
    return Scripted(script=script if callable(script) else lambda messages: script, calls=[], **options)


def asks_for(*calls):
    tool_calls = [{"name": name, "args": args, "id": f"call {index}"} for index, (name, args) in enumerate(calls)]
    return AIMessage("", tool_calls=tool_calls)


def alone(fn, schema=MessagesState, name="graph", **options):
    graph = ag.Graph(schema).add_node("n", langchain.node(fn), **options)
    return graph.add_edge(ag.START, "n").compile(name=name)


async def watch(runner, input=None, **options):
    """The result of a run, and what it emitted."""
    async with runner.start(input, **options) as run, run.events() as events:
        emitted = [event async for event in events if isinstance(event, ag.Emitted)]
        return await run.wait(), emitted


def said(messages):
    """Messages without the ids, which each library makes in its own way."""
    return [(m.type, m.text, getattr(m, "tool_calls", None), getattr(m, "status", None)) for m in messages]


HELLO = {"messages": [("user", "hello")]}
