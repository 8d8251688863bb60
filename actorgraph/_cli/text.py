"""Lines of styled text. Only `paint` writes terminal escapes, and it spells out any that are in its input."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from rich.cells import cell_len, set_cell_size
from rich.color import ColorSystem
from rich.style import Style

Span = str | tuple[str, str]
"""Text, or text and the name of its style."""
Line = Sequence[Span]

# Control characters but the tab, line separators, overrides of the writing direction, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """The text on one line, with what a terminal would obey spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def lines_of(text: str, style: str = "", indent: str = "") -> list[Line]:
    return [[indent, (line, style)] for line in re.split(r"\r?\n", text)]


def paint(line: Line, colour: bool, width: int | None = None) -> str:
    """One line, cut to `width` cells if that is given."""
    painted = []
    for span in line:
        text, style = (span, "") if isinstance(span, str) else span
        text = safe(text)
        if width is not None:
            text = text[: 4 * width + 4].expandtabs(4)
            if cell_len(text) > width:
                text = set_cell_size(text, width - 1) + "…" if width else ""
            width -= cell_len(text)
        painted.append(_style(style).render(text, color_system=ColorSystem.STANDARD) if colour and style else text)
    return "".join(painted)


@cache
def _style(name: str) -> Style:
    return Style.parse(name)


def pad(text: str, width: int) -> str:
    text = safe(text)
    return text + " " * (width - cell_len(text))


def widest(texts: Iterable[str]) -> int:
    return max((cell_len(safe(text)) for text in texts), default=0)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
