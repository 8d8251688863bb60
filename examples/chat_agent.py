"""A chat agent with two tools. Each thread is one conversation, and outlives the server.

    export OPENAI_BASE_URL=... OPENAI_API_KEY=... OPENAI_MODEL=...
    actorgraph serve examples/chat_agent.py:app --port 8000

    curl 127.0.0.1:8000/graphs/chat/threads/ada/runs \\
        --json '{"input": {"messages": [{"role": "user", "content": "How many days until May?"}]}, "wait": true}'
    curl -N 127.0.0.1:8000/graphs/chat/threads/ada/events    # tokens, tool calls and changes, live
"""

import os
import sys
from datetime import date, datetime
from zoneinfo import ZoneInfo

from actorgraph import agents

try:
    from openai import AsyncOpenAI
except ImportError:
    sys.exit("This example needs the openai package: pip install 'actorgraph[openai]'")

if missing := [name for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENAI_MODEL") if not os.environ.get(name)]:
    sys.exit(f"Set {', '.join(missing)}. Any OpenAI-compatible endpoint will do; a local one usually takes any key.")


def current_time(zone: str = "UTC") -> str:
    """The date and time now, in an IANA time zone such as Europe/Oslo."""
    return datetime.now(ZoneInfo(zone)).strftime("%A %Y-%m-%d %H:%M")


def days_between(start: date, end: date) -> int:
    """The number of days from one date to another."""
    return (end - start).days


app = agents.create_agent(
    agents.OpenAIModel(AsyncOpenAI(), os.environ["OPENAI_MODEL"]),
    [current_time, days_between],
    system="You are a concise assistant. Use the tools for anything about dates and times.",
    max_iterations=8,
    name="chat",
)
