"""A profile, summed by layer."""

import pstats
import re
from collections import Counter


def by_layer(stats: pstats.Stats) -> str:
    """Each layer's share of the time. A built-in or library function counts toward the layer that called it."""
    seconds: Counter[str] = Counter()
    for (file, _, name), (_, _, own, _, callers) in stats.stats.items():  # type: ignore[attr-defined]
        if layer := _layer(file, name):
            seconds[layer] += own
        else:
            for (caller_file, _, caller_name), (_, _, share, _) in callers.items():
                seconds[_layer(caller_file, caller_name) or "other"] += share
    return ", ".join(f"{layer} {share / seconds.total():.0%}" for layer, share in seconds.most_common())


def _layer(file: str, name: str) -> str | None:
    if found := re.search(
        r"actorgraph[/.](_values|_types|_state|_plan|_core|_codec|_journal|stores|_actors|_threads|_host|_api)\b", file
    ):
        return found[1]
    if "poll" in name:
        return "waiting"
    return "trio" if re.search(r"\b(trio|outcome)\b", file) else None
