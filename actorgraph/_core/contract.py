"""Shrinking the ancestry graph, so that it grows with the work in hand and not with history."""

from collections.abc import Iterable

from actorgraph._core.strands import Strand


def contract(wanted: Iterable[Strand]) -> list[Strand]:
    """Link the wanted strands past those that nothing refers to any more. Returns what is left, ancestors first.

    Ancestry among them is unchanged. An unwanted strand stays only as a root, or where it joins several others.
    """
    kept = set(wanted)
    found, stack = set(kept), list(kept)
    while stack:
        for parent in stack.pop().parents:
            if parent not in found:
                found.add(parent)
                stack.append(parent)
    stand_in: dict[Strand, Strand] = {}
    left = []
    for strand in sorted(found, key=lambda strand: strand.id):
        parents = tuple(dict.fromkeys(stand_in[parent] for parent in strand.parents))
        if len(parents) == 1 and strand not in kept:
            stand_in[strand] = parents[0]
        else:
            stand_in[strand], strand.parents = strand, parents
            left.append(strand)
    return left
