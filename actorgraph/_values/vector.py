"""A persistent sequence: a counted B-tree, followed by a short tail that makes appending cheap.

A leaf is a tuple of items, and all leaves are equally deep. Nodes split when they are over-full and vanish when
they are empty. They never merge, so an edit leaves every node off its own path shared with the old version.
"""

import operator
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress, count, islice
from operator import is_not
from typing import Any, TypeAlias, TypeVar, overload

from actorgraph._values.freeze import admit
from actorgraph._values.readonly import UNKNOWN, read_only

T = TypeVar("T")

WIDTH = 32

_new = object.__new__

# old[a:b] became new[c:d].
Gap = tuple[int, int, int, int]


class _Branch:
    __slots__ = ("ends", "kids")

    def __init__(self, kids: Sequence["_Node"]) -> None:
        self.kids = kids
        # `len` of a branch is a call into Python, and this runs on every edit of a large vector.
        sizes = map(len, kids) if type(kids[0]) is tuple else [kid.ends[-1] for kid in kids]  # type: ignore[union-attr]
        self.ends: tuple[int, ...] = tuple(accumulate(sizes))

    def __len__(self) -> int:
        return self.ends[-1]


_Node: TypeAlias = "_Branch | tuple[Any, ...]"


def _split(items: tuple[Any, ...]) -> list[Any]:
    """Cut into even pieces of at most WIDTH, so that each has room to grow."""
    size = len(items)
    if size <= WIDTH:
        return [items] if items else []
    count = -(-size // WIDTH)
    return [items[size * n // count : size * (n + 1) // count] for n in range(count)]


def _root_of(nodes: list[_Node]) -> _Node:
    while len(nodes) > 1:
        nodes = [_Branch(kids) for kids in _split(tuple(nodes))]
    root = nodes[0] if nodes else ()
    while isinstance(root, _Branch) and len(root.kids) == 1:
        root = root.kids[0]
    return root


def _splice(node: _Node, start: int, stop: int, items: tuple[Any, ...]) -> list[_Node]:
    """The nodes, as high as `node`, that hold its items with `items` in place of [start:stop]."""
    if isinstance(node, tuple):
        return [node, *_split(items)] if start == WIDTH else _split(node[:start] + items + node[stop:])
    kids, ends = node.kids, node.ends
    first = min(bisect_right(ends, start), len(kids) - 1)
    last = max(first, bisect_right(ends, stop - 1))
    offset = ends[first - 1] if first else 0
    middle = _splice(kids[first], start - offset, min(stop, ends[first]) - offset, items)
    if last > first:
        middle += _splice(kids[last], 0, stop - ends[last - 1], ())
    return [_Branch(part) for part in _split((*kids[:first], *middle, *kids[last + 1 :]))]


def _leaves(node: _Node, start: int = 0) -> Iterator[tuple[Any, ...]]:
    if isinstance(node, tuple):
        yield node[start:]
        return
    first = bisect_right(node.ends, start)
    start -= node.ends[first - 1] if first else 0
    for kid in node.kids[first:]:
        yield from _leaves(kid, start)
        start = 0


@read_only(list)
class PVector(Sequence[T]):
    """A read-only sequence that equals a list, and shares structure with the versions it came from.

    `vector + items` is persistent too, and freezes the items. Slices, copies and `items + vector` are plain lists.
    """

    __slots__ = ("_depth", "_index", "_root", "_size", "_tail")
    _depth: int
    _index: Any  # set only by `Indexes`, in `_state/upsert.py`
    _root: _Node
    _size: int
    _tail: tuple[T, ...]

    def __new__(cls, items: Iterable[T] = ()) -> "PVector[T]":
        held = tuple(items)
        if len(held) <= WIDTH:
            return _vector((), held, len(held), UNKNOWN if held else 1)
        return _vector(_root_of(_split(held)), (), len(held), UNKNOWN)

    def _extended(self, items: tuple[T, ...], depth: int) -> "PVector[T]":
        tail = self._tail + items
        if len(tail) > WIDTH:
            return self._spliced(self._size, self._size, items, depth)
        return _vector(self._root, tail, self._size + len(items), depth)

    def _spliced(self, start: int, stop: int, items: tuple[T, ...], depth: int) -> "PVector[T]":
        root, tail = self._root, self._tail
        edge = self._size - len(tail)
        if start >= edge:
            tail = tail[: start - edge] + items + tail[stop - edge :]
            if len(tail) > WIDTH:
                full = len(tail) - len(tail) % WIDTH
                root, tail = _root_of(_splice(root, edge, edge, tail[:full])), tail[full:]
        else:
            root = _root_of(_splice(root, start, min(stop, edge), items))
            tail = tail[max(stop - edge, 0) :]
        return _vector(root, tail, self._size + len(items) - (stop - start), depth)

    def _from(self, start: int) -> Iterator[T]:
        edge = self._size - len(self._tail)
        if start >= edge:
            return iter(self._tail[start - edge :])
        return chain(chain.from_iterable(_leaves(self._root, start)), self._tail)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[T]:
        return self._from(0)

    def __reversed__(self) -> Iterator[T]:
        for stop in range(self._size, 0, -WIDTH):
            yield from reversed(self[max(stop - WIDTH, 0) : stop])

    def __contains__(self, item: object) -> bool:
        return operator.contains(iter(self), item)  # type: ignore[arg-type]

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            start, stop, step = index.indices(self._size)
            if step < 0:
                return self[stop + 1 : start + 1][::step]
            return list(islice(self._from(start), 0, max(stop - start, 0), step))
        at = operator.index(index)
        if at < 0:
            at += self._size
        if not 0 <= at < self._size:
            raise IndexError("list index out of range")
        if at >= self._size - len(self._tail):
            return self._tail[at - self._size]
        node = self._root
        while isinstance(node, _Branch):
            slot = bisect_right(node.ends, at)
            at -= node.ends[slot - 1] if slot else 0
            node = node.kids[slot]
        return node[at]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | PVector):
            return NotImplemented
        return self is other or (self._size == len(other) and list(self) == list(other))

    def __add__(self, other: Sequence[T]) -> "PVector[T]":
        if not isinstance(other, list | tuple | PVector):
            return NotImplemented
        return self._extended(*admit(self, other))

    def __radd__(self, other: Sequence[T]) -> list[T]:
        return [*other, *self] if isinstance(other, list | tuple) else NotImplemented

    def __mul__(self, times: int) -> list[T]:
        return list(self) * times

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return repr(list(self))


def _vector(root: _Node, tail: tuple[T, ...], size: int, depth: int) -> PVector[T]:
    vector: PVector[T] = _new(PVector)
    vector._root = root
    vector._tail = tail
    vector._size = size
    vector._depth = depth
    return vector


def unshared(old: PVector[Any], new: PVector[Any]) -> list[Gap]:
    """The stretches of two vectors that lie outside the nodes they share."""
    if old._root is new._root:
        edge = old._size - len(old._tail)
        return [(edge, old._size, edge, new._size)]
    left, right = ([node for node in (vector._root, vector._tail) if node] for vector in (old, new))
    while True:
        shared = {*map(id, left)} & {*map(id, right)}
        closed = [node for node in left + right if isinstance(node, _Branch) and id(node) not in shared]
        if not closed:
            break
        # Highest first: a lower node may yet turn up, shared, inside a higher one.
        top = max(map(_height, closed))
        opening = {id(node) for node in closed if _height(node) == top}
        left, right = _open(left, opening), _open(right, opening)
    at_old, at_new = (list(accumulate(map(len, nodes), initial=0)) for nodes in (left, right))
    return [(at_old[a], at_old[b], at_new[c], at_new[d]) for a, b, c, d in gaps(left, right)]


def _height(node: _Node) -> int:
    return 1 + _height(node.kids[0]) if isinstance(node, _Branch) else 0


def _open(nodes: list[Any], opening: set[int]) -> list[Any]:
    return [kid for node in nodes for kid in (node.kids if id(node) in opening else (node,))]


def shared_prefix(old: Iterable[Any], new: Iterable[Any], most: int) -> int:
    """How many leading items, up to `most`, are the very same objects. `most` is at most the shorter length."""
    return min(next(compress(count(), map(is_not, old, new)), most), most)


def gaps(old: Sequence[Any], new: Sequence[Any]) -> list[Gap]:
    """The stretches between the objects that both have. It is greedy, so with repeats they may not be the shortest."""
    found = []
    i = j = 0
    while i < len(old) or j < len(new):
        if i < len(old) and j < len(new) and old[i] is new[j]:
            i, j = i + 1, j + 1
        else:
            next_i, next_j = _nearest_shared(old, new, i, j)
            found.append((i, next_i, j, next_j))
            i, j = next_i, next_j
    return found


def _nearest_shared(old: Sequence[Any], new: Sequence[Any], i: int, j: int) -> tuple[int, int]:
    in_old: dict[int, int] = {}
    in_new: dict[int, int] = {}
    while i < len(old) or j < len(new):
        if i < len(old):
            if id(old[i]) in in_new:
                return i, in_new[id(old[i])]
            in_old.setdefault(id(old[i]), i)
        if j < len(new):
            if id(new[j]) in in_old:
                return in_old[id(new[j])], j
            in_new.setdefault(id(new[j]), j)
        i, j = i + 1, j + 1
    return len(old), len(new)
