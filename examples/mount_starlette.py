"""Serve a graph under /agents in a Starlette app.

    hypercorn --worker-class trio examples.mount_starlette:site

Then open http://127.0.0.1:8000/agents/ for the inspector.
"""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

import actorgraph as ag
from actorgraph.server import create_app


@ag.state
class Greeting:
    name: str = ag.field()
    text: str = ""


async def greet(state: Greeting) -> ag.Update[Greeting]:
    return ag.update(Greeting, text=f"Hello, {state.name}")


async def home(request: Request) -> PlainTextResponse:
    return PlainTextResponse("The graphs are under /agents/.")


app = ag.Graph(Greeting).add_node("greet", greet).add_edge(ag.START, "greet").compile(name="hello")
server = create_app([app])

# Starlette gives a mounted app no lifespan events, so the outer app opens and drains it.
site = Starlette(routes=[Route("/", home), Mount("/agents", server)], lifespan=server.lifespan)
