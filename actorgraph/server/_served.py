"""The graphs of a server, by the names in their URLs."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

import actorgraph as ag
from actorgraph._errors import BadType, BadValue
from actorgraph.server._exposure import Exposure

Apps = Mapping[str, ag.App[Any]] | Iterable[ag.App[Any]]


@attrs.frozen
class ServedGraph:
    name: str
    app: ag.App[Any]
    exposure: Exposure

    async def find(self, thread: ag.Thread[Any]) -> ag.ThreadInfo | None:
        """The thread, if it exists. Graphs share a store, so one of another graph raises `ThreadNotFound`."""
        try:
            info = await thread.info()
        except ag.ThreadNotFound:
            return None
        if info.graph != self.app.name:
            raise self._not_found(thread)
        return info

    async def require(self, thread: ag.Thread[Any]) -> None:
        if await self.find(thread) is None:
            raise self._not_found(thread)

    def _not_found(self, thread: ag.Thread[Any]) -> ag.ThreadNotFound:
        return ag.ThreadNotFound(f"The graph {self.name!r} has no thread {thread.id!r}. Check the id, or start a run.")


def by_name(apps: Apps) -> dict[str, ServedGraph]:
    if not isinstance(apps, Iterable):
        raise BadType(f"Give a list of compiled graphs or a mapping of them by name, not a {type(apps).__name__}.")
    pairs = list(apps.items()) if isinstance(apps, Mapping) else [(getattr(app, "name", ""), app) for app in apps]
    compiled = set()
    for name, app in pairs:
        if not isinstance(app, ag.App):
            raise BadType(f"A server takes what graph.compile() returns, not a {type(app).__name__}.")
        if not isinstance(name, str) or name in ("", ".", ".."):
            raise BadValue(f"{name!r} cannot name a graph in a URL. Choose another name.")
        if app.name in compiled:
            raise BadValue(
                f"Two graphs are compiled as {app.name!r}, and would take each other's threads. Give each its own "
                "compile(name=...)."
            )
        compiled.add(app.name)
    if not pairs:
        raise BadValue("There is no graph to serve. Give at least one.")
    return {name: ServedGraph(name, app, Exposure(app)) for name, app in pairs}
