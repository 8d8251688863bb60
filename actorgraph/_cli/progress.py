"""A run's events as they happen: lines that scroll, and on a terminal a footer with what is still going on."""

import time
from collections import Counter
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells

import actorgraph as ag
from actorgraph._cli.render import change_lines, compact, gutter, where
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import Line, count, widest

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MOST_STREAMS = 4
_LONGEST_PIPED_LINE = 4096

_Turn = tuple[str, str | None]


class Progress:
    """Each turn's tokens make lines of their own, so that parallel turns never mix their words."""

    def __init__(self, screen: Screen, app: ag.App, *, as_json: bool, quiet: bool, full: bool) -> None:
        self._screen, self._as_json, self._quiet, self._full = screen, as_json, quiet, full
        self._width = min(widest(node["name"] for node in app.topology()["nodes"] if _is_node(node["name"])), 24)
        self._running: dict[_Turn, None] = {}
        self._unfinished: dict[_Turn, str] = {}
        self._began = time.monotonic()
        self.changes = 0
        self.stopping = False

    @property
    def tally(self) -> str:
        return f"{count(self.changes, 'change')} in {time.monotonic() - self._began:.1f} s"

    def show_footer(self) -> None:
        if not self._as_json:
            self._screen.set_footer(self._footer)

    def hide_footer(self) -> None:
        for turn in list(self._unfinished):
            self._end_tokens(turn)
        self._screen.set_footer(None)

    def take(self, event: ag.Event) -> None:
        turn = where(event), event.turn
        self.changes += isinstance(event, ag.Change) and not event.path
        if isinstance(event, ag.TurnStarted):
            self._running[turn] = None
        elif isinstance(event, ag.TurnFinished):
            self._running.pop(turn, None)
        if self._quiet:
            return
        if self._as_json:
            self._screen.show_json(event.to_json())
        elif isinstance(event, ag.Emitted) and event.kind == "token" and isinstance(event.data, str):
            self._add_tokens(turn, event.data)
        else:
            self._end_tokens(turn)
            if lines := self._lines(event):
                self._screen.show(lines, cut=not self._full)

    def _lines(self, event: ag.Event) -> list[Line]:
        if isinstance(event, ag.Change):
            return change_lines(event, self._width, full=self._full)
        if isinstance(event, ag.Emitted):
            remark = f"{event.kind}: {compact(event.data, None if self._full else 200)}", "blue"
        elif isinstance(event, ag.TurnStarted) and event.error:
            remark = f"attempt {event.attempt}, after {event.error}", "yellow"
        elif isinstance(event, ag.TurnFinished) and event.error and event.status != "cancelled":
            remark = f"{event.status}: {event.error}", "red" if event.status == "failed" else "yellow"
        elif isinstance(event, ag.Gap):
            remark = f"{count(event.count, 'event')} lost", "red"
        else:
            return []
        return [[*gutter("", where(event), self._width), remark]]

    def _add_tokens(self, turn: _Turn, text: str) -> None:
        *whole, rest = (self._unfinished.get(turn, "") + text).split("\n")
        width = self._screen.width
        room = max(width - max(self._width, widest(turn[:1])) - 9, 10) if width else _LONGEST_PIPED_LINE
        lines = [part for line in whole for part in _wrap(line.removesuffix("\r"), room)]
        *filled, self._unfinished[turn] = _wrap(rest, room)
        self._screen.show(self._token_line(turn, line) for line in (*lines, *filled))

    def _end_tokens(self, turn: _Turn) -> None:
        if rest := self._unfinished.pop(turn, ""):
            self._screen.show([self._token_line(turn, rest)])

    def _token_line(self, turn: _Turn, text: str) -> Line:
        return [*gutter("", turn[0], self._width), ("│ ", "dim"), text]

    def _footer(self) -> Iterator[Line]:
        # This runs in the writing thread, so it works on copies.
        streams = [(turn, text) for turn, text in self._unfinished.copy().items() if text]
        yield from (self._token_line(turn, text) for turn, text in streams[:_MOST_STREAMS])
        running = Counter(node for node, _ in self._running.copy())
        nodes = ", ".join(node if n == 1 else f"{node} ({n:,})" for node, n in running.items())
        spinner = _SPINNER[int(time.monotonic() * 12) % len(_SPINNER)]
        doing = ("Stopping; Ctrl-C again quits at once. ", "yellow") if self.stopping else ""
        yield [(f"{spinner:>4} ", "cyan"), doing, (f"{self.tally}  ", "dim"), (nodes, "cyan")]


def _is_node(name: str) -> bool:
    return name not in (ag.START, ag.END)


def _wrap(text: str, room: int) -> list[str]:
    """Break between words where there are any. The last piece keeps its spaces, as more may follow."""
    pieces = []
    while cell_len(text[: 4 * room]) > room:
        head = chop_cells(text[: 4 * room], room)[0]
        head = head[: head.rfind(" ") + 1] or head
        pieces.append(head)
        text = text[len(head) :]
    return [*pieces, text]
