"""Real clients aimed at the scripted server, and ways to read any format."""

import contextlib
import re
import subprocess
import sys

import anthropic
import httpx
import openai
import trio

import actorgraph as ag
from actorgraph import agents

KINDS = {"openai": agents.OpenAIModel, "anthropic": agents.AnthropicModel, "responses": agents.OpenAIResponsesModel}


class Provider:
    def __init__(self, name, server):
        self.name, self.server = name, server
        self.sdk = anthropic if name == "anthropic" else openai
        self.kind = KINDS[name]

    def client(self):
        kind = openai.AsyncOpenAI if self.sdk is openai else anthropic.AsyncAnthropic
        return kind(base_url=self.server.url, api_key="none")

    def model(self, *script, **options):
        self.server.script = script[0] if script and callable(script[0]) else script
        return self.kind(self.client(), "scripted", **options)

    def sent(self, number=-1):
        return history(self.server.requests[number])


def history(request):
    return request.get("input") or request["messages"]


def system_of(request):
    return request.get("system") or request.get("instructions") or request["messages"][0]["content"]


def user(text):
    return {"messages": [{"role": "user", "content": text}]}


def results(messages):
    """The text of each tool result. That of a failure begins with "Error: "."""
    found = []
    for message in messages:
        if message.get("type") == "function_call_output":
            found.append(message["output"])
        elif message.get("role") == "tool":
            found.append(message["content"])
        elif isinstance(message.get("content"), list):
            blocks = [block for block in message["content"] if block["type"] == "tool_result"]
            found += ["Error: " * block.get("is_error", False) + block["content"] for block in blocks]
    return found


async def watch(runner, input):
    """The result of a run, and its events."""
    async with runner.start(input) as run, run.events() as events:
        seen = [event async for event in events]
        return await run.wait(), seen


def emitted(events, kind):
    return [event for event in events if isinstance(event, ag.Emitted) and event.kind == kind]


async def happened(event):
    assert await trio.to_thread.run_sync(event.wait, 60)


@contextlib.contextmanager
def serving(target, folder, env=None):
    """An HTTP client for the threads of a graph named "chat", which the command serves."""
    command = [sys.executable, "-m", "actorgraph", "serve", target, "--port", "0"]
    with subprocess.Popen(command, cwd=folder, env=env, text=True, stdout=subprocess.PIPE) as process:
        try:
            [url] = re.findall(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
            with httpx.Client(base_url=f"{url}/graphs/chat/threads", trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()


def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b
