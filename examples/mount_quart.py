"""Serve a graph under /agents beside a Quart-Trio app.

    hypercorn --worker-class trio examples.mount_quart:site

Then open http://127.0.0.1:8000/agents/ for the inspector.
"""

from hypercorn.middleware.dispatcher import TrioDispatcherMiddleware
from quart_trio import QuartTrio

import actorgraph as ag
from actorgraph.server import create_app


@ag.state
class Greeting:
    name: str = ag.field()
    text: str = ""


async def greet(state: Greeting) -> ag.Update[Greeting]:
    return ag.update(Greeting, text=f"Hello, {state.name}")


app = ag.Graph(Greeting).add_node("greet", greet).add_edge(ag.START, "greet").compile(name="hello")
quart = QuartTrio(__name__)


@quart.get("/")
async def home() -> str:
    return "The graphs are under /agents/."


# Quart has no mounts of its own. This dispatcher passes lifespan events to both apps, so each starts by itself.
site = TrioDispatcherMiddleware({"/agents": create_app([app]), "": quart})  # type: ignore[dict-item]
