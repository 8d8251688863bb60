"""The chart of the docs: a panel of bars for each workload that is timed against other libraries."""

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.report import Outcome, label
from benchmarks.workloads import FLOOR, OURS

_WIDTH, _HEIGHT, _TOP, _MARGIN = 430, 122, 62, 20
_LABEL, _BAR, _PITCH = 172, 170, 20


def draw(outcomes: Sequence[Outcome]) -> str:
    """An SVG image. It has a background of its own, so it reads the same on a light page and a dark one."""
    panels = [outcome for outcome in outcomes if len(_bars(outcome)) > 1 and _has_rivals(outcome)]
    width, height = 2 * _WIDTH + _MARGIN, _TOP + (len(panels) + 1) // 2 * _HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'role="img" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">',
        "<title>Median time of each workload, by library</title>",
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" fill="#fff" stroke="#d0d7de"/>',
        f'<text x="{_MARGIN}" y="30" font-size="14">Median time: shorter is faster. Scales differ by panel.</text>',
    ]
    for index, outcome in enumerate(panels):
        x, y = _MARGIN + index % 2 * _WIDTH, _TOP + index // 2 * _HEIGHT
        parts += [f'<g transform="translate({x} {y})">', *_panel(outcome), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _has_rivals(outcome: Outcome) -> bool:
    return any(entry.library not in (OURS, FLOOR) for entry in outcome.samples)


def _bars(outcome: Outcome) -> dict[str, float]:
    entries = [row.entry for row in outcome.workload.rows if row.figure == "time" and row.entry.library != FLOOR]
    return {label(entry): outcome.value(entry, "time") for entry in entries}


def _panel(outcome: Outcome) -> Iterator[str]:
    title = outcome.workload.title.replace("`", "")
    yield f'<text font-size="13" font-weight="bold">{escape(title)}</text>'
    bars = _bars(outcome)
    for index, (name, seconds) in enumerate(bars.items(), 1):
        y, length = index * _PITCH, _BAR * seconds / max(bars.values())
        colour = "#0969da" if name == OURS else "#9aa4af"
        yield f'<text y="{y}">{escape(name)}</text>'
        yield f'<rect x="{_LABEL}" y="{y - 11}" width="{length:.1f}" height="14" fill="{colour}"/>'
        yield f'<text x="{_LABEL + length + 5:.1f}" y="{y}">{seconds * 1e3:,.0f} ms</text>'
