"""A persistent map and set that iterate in insertion order.

Entries live in pages: plain dicts of at most WIDTH entries, numbered in the order they were opened. New keys go to
the last page. The pages hang in a radix tree of dicts, keyed by `number >> shift`, from which empty nodes vanish.
A hash trie finds a key's page. It is keyed by hash, so that keys are only ever compared by a dict, with a dict's
rules. A small map is one page and nothing else. No dict is changed once a map holds it.
"""

from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, Set, ValuesView
from itertools import chain
from typing import Any, TypeVar

from rpds import HashTrieMap

from actorgraph._values.freeze import admit, admit_entries
from actorgraph._values.readonly import UNKNOWN, read_only

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")

BITS = 5
WIDTH = 1 << BITS

_Node = dict[Any, Any]


class Shared:
    """Stands, as a key, for entries that two maps share."""

    __slots__ = ()


def _with_page(node: _Node, shift: int, number: int, page: _Node) -> _Node:
    child = _with_page(node.get(number >> shift, {}), shift - BITS, number, page) if shift else page
    node = node.copy()
    if child:
        node[number >> shift] = child
    else:
        del node[number >> shift]
    return node


def _raised(root: _Node) -> _Node:
    higher: _Node = {}
    for slot, child in root.items():
        higher.setdefault(slot >> BITS, {})[slot] = child
    return higher


def _pages(node: _Node, shift: int, order: Callable[[Any], Iterator[Any]] = iter) -> Iterator[_Node]:
    """The pages under a node, where a shift below zero means that it is a page itself."""
    if shift < 0:
        return iter((node,))
    if shift == 0:
        return order(node.values())
    return chain.from_iterable(_pages(child, shift - BITS, order) for child in order(node.values()))


@read_only(dict)
class PMap(Mapping[K, V]):
    """A read-only mapping that equals a dict, keeps a dict's order, and shares structure with earlier versions.

    `map | other` is persistent too, and freezes what it adds. Copies and `other | map` are plain dicts.
    """

    __slots__ = ("_depth", "_index", "_key_types", "_last", "_root", "_shift", "_size")
    _depth: int
    _index: Any  # hash -> the page number of each key with that hash; None in a small map
    _key_types: frozenset[type]  # may hold types that have since been removed; not kept in a small map
    _last: int
    _root: _Node
    _shift: int
    _size: int

    def __new__(cls, items: Mapping[K, V] | Iterable[tuple[K, V]] = ()) -> "PMap[K, V]":
        entries = dict(items)
        return _build(entries, UNKNOWN if entries else 1)

    def _page(self, number: int) -> _Node:
        node = self._root
        for shift in range(self._shift, -1, -BITS):
            node = node.get(number >> shift) or {}
        return node

    def _find(self, key: object) -> tuple[int, _Node | None]:
        for number in self._index.get(hash(key), ()):
            page = self._page(number)
            if key in page:
                return number, page
        return -1, None

    def _draft(self, depth: int) -> "PMap[K, V]":
        draft: PMap[K, V] = object.__new__(PMap)
        draft._root, draft._shift, draft._index = self._root, self._shift, self._index
        draft._size, draft._last, draft._key_types = self._size, self._last, self._key_types
        draft._depth = depth
        return draft

    def _with(self, entries: dict[K, V], depth: int) -> "PMap[K, V]":
        if self._index is None:
            return _build(self._root | entries, depth)
        draft = self._draft(depth)
        for key, value in entries.items():
            number, page = draft._find(key)
            if page is None:
                number, page = draft._add_key(key)
            draft._root = _with_page(draft._root, draft._shift, number, page | {key: value})
        return draft

    def _add_key(self, key: K) -> tuple[int, _Node]:
        """On a copy that is still being built, index a new key, and return the page to put it in."""
        page = self._page(self._last)
        if len(page) == WIDTH:
            self._last, page = self._last + 1, {}
            if len(self._root) > WIDTH:
                self._root, self._shift = _raised(self._root), self._shift + BITS
        if type(key) not in self._key_types:
            self._key_types |= {type(key)}
        code = hash(key)
        self._index = self._index.insert(code, (*self._index.get(code, ()), self._last))
        self._size += 1
        return self._last, page

    def _without(self, keys: Iterable[Any]) -> "PMap[K, V]":
        if self._index is None:
            entries = self._root.copy()
            for key in keys:
                entries.pop(key, None)
            return _build(entries, self._depth)
        draft = self._draft(self._depth)
        for key in keys:
            draft._forget(key)
        return draft

    def _forget(self, key: K) -> None:
        """On a copy that is still being built, remove a key if it is there."""
        number, page = self._find(key)
        if page is None:
            return
        page = page.copy()
        del page[key]
        self._root = _with_page(self._root, self._shift, number, page)
        code = hash(key)
        numbers = list(self._index[code])
        numbers.remove(number)
        self._index = self._index.insert(code, tuple(numbers)) if numbers else self._index.remove(code)
        self._size -= 1

    def __getitem__(self, key: K) -> V:
        page = self._root if self._index is None else self._find(key)[1] or {}
        return page[key]  # type: ignore[no-any-return]

    def get(self, key: K, default: Any = None) -> Any:
        page = self._root if self._index is None else self._find(key)[1] or {}
        return page.get(key, default)

    def __contains__(self, key: object) -> bool:
        return key in self._root if self._index is None else self._find(key)[1] is not None

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[K]:
        return iter(self._root) if self._index is None else chain.from_iterable(_pages(self._root, self._shift))

    def __reversed__(self) -> Iterator[K]:
        return chain.from_iterable(map(reversed, _pages(self._root, self._shift, reversed)))

    def keys(self) -> KeysView[K]:
        return self._root.keys() if self._index is None else _Keys(self)

    def values(self) -> ValuesView[V]:
        return self._root.values() if self._index is None else _Values(self)

    def items(self) -> ItemsView[K, V]:
        return self._root.items() if self._index is None else _Items(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self is other or (self._size == len(other) and dict(self.items()) == dict(other.items()))

    def __or__(self, other: Mapping[K, V]) -> "PMap[K, V]":
        return self._with(*admit_entries(self, other)) if isinstance(other, Mapping) else NotImplemented

    def __ror__(self, other: Mapping[K, V]) -> dict[K, V]:
        return {**other, **dict(self.items())} if isinstance(other, Mapping) else NotImplemented

    def __repr__(self) -> str:
        return repr(dict(self.items()))


class _Keys(KeysView[Any]):
    __slots__ = ()
    _mapping: PMap[Any, Any]

    def __reversed__(self) -> Iterator[Any]:
        return self._mapping.__reversed__()


class _Values(ValuesView[Any]):
    __slots__ = ()
    _mapping: PMap[Any, Any]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(dict.values, _pages(self._mapping._root, self._mapping._shift)))

    def __reversed__(self) -> Iterator[Any]:
        return (self._mapping[key] for key in reversed(self._mapping))


class _Items(ItemsView[Any, Any]):
    __slots__ = ()
    _mapping: PMap[Any, Any]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(dict.items, _pages(self._mapping._root, self._mapping._shift)))

    def __reversed__(self) -> Iterator[Any]:
        return ((key, self._mapping[key]) for key in reversed(self._mapping))


def _build(entries: dict[K, V], depth: int) -> PMap[K, V]:
    """A map of these entries. It may keep the dict, so the caller must not change that afterwards."""
    made: PMap[K, V] = object.__new__(PMap)
    made._size = len(entries)
    made._depth = depth
    if made._size <= WIDTH:
        made._root, made._shift, made._index = entries, -BITS, None
        return made
    root: _Node = {}
    index: dict[int, tuple[int, ...]] = {}
    for position, (key, value) in enumerate(entries.items()):
        number, code = position >> BITS, hash(key)
        root.setdefault(number, {})[key] = value
        index[code] = (*index.get(code, ()), number)
    made._last, made._shift = len(root) - 1, 0
    while len(root) > WIDTH:
        root, made._shift = _raised(root), made._shift + BITS
    made._root, made._index, made._key_types = root, HashTrieMap(index), frozenset(map(type, entries))
    return made


def key_types(mapping: Mapping[Any, Any]) -> Set[type]:
    """At least the types of the keys, without visiting a large PMap."""
    if type(mapping) is PMap and mapping._index is not None:
        return mapping._key_types
    return set(map(type, mapping))


def unshared(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> tuple[_Node, _Node]:
    """Two mappings as dicts, in order, with one `Shared` key in both for each run of pages that they share."""
    if type(old) is not PMap or type(new) is not PMap or old._index is None or new._index is None:
        return _entries(old), _entries(new)
    shift = max(old._shift, new._shift)
    left: _Node = {}
    right: _Node = {}
    _collect(_root_at(old, shift), _root_at(new, shift), shift, left, right)
    return left, right


def _entries(mapping: Mapping[Any, Any]) -> _Node:
    if type(mapping) is PMap and mapping._index is None:
        return mapping._root
    return mapping if isinstance(mapping, dict) else dict(mapping.items())


def _root_at(mapping: PMap[Any, Any], shift: int) -> _Node:
    root = mapping._root
    for _ in range(mapping._shift, shift, BITS):
        root = _raised(root)
    return root


def _collect(old: _Node, new: _Node, shift: int, left: _Node, right: _Node) -> None:
    if shift < 0:
        left.update(old)
        right.update(new)
        return
    in_run = False
    for slot in old if old.keys() == new.keys() else sorted(old.keys() | new.keys()):
        if old.get(slot) is not new.get(slot):
            _collect(old.get(slot, {}), new.get(slot, {}), shift - BITS, left, right)
            in_run = False
        elif not in_run:
            marker, in_run = Shared(), True
            left[marker] = right[marker] = None


@read_only(set)
class PSet(Set[T]):
    """A read-only set that equals a set, iterates in insertion order, and shares structure with earlier versions.

    With a PSet on the left, `|`, `&`, `-` and `^` give a PSet; with a plain set on the left, a plain set.
    """

    __slots__ = ("_depth", "_map")
    _depth: int
    _map: PMap[T, None]

    def __new__(cls, items: Iterable[T] = ()) -> "PSet[T]":
        members = PMap(dict.fromkeys(in_order(items)))
        return _pset(members, members._depth)

    @classmethod
    def _from_iterable(cls, items: Iterable[Any]) -> set[Any]:
        return set(items)

    def _with(self, items: Iterable[T], depth: int) -> "PSet[T]":
        added = {item: None for item in in_order(items) if item not in self._map}
        return _pset(self._map._with(added, UNKNOWN), depth) if added else self

    def _without(self, items: Iterable[Any]) -> "PSet[T]":
        return _pset(self._map._without(items), self._depth)

    def __contains__(self, item: object) -> bool:
        return item in self._map

    def __iter__(self) -> Iterator[T]:
        return iter(self._map)

    def __reversed__(self) -> Iterator[T]:
        return reversed(self._map)

    def __len__(self) -> int:
        return self._map._size

    def union(self, *others: Iterable[Any]) -> "PSet[Any]":
        return self._with(*admit(self, chain.from_iterable(map(in_order, others)), members=True))

    def difference(self, *others: Iterable[Any]) -> "PSet[T]":
        return self._without(chain(*others))

    def intersection(self, *others: Iterable[Any]) -> "PSet[T]":
        return self._without(set(self) - set(self).intersection(*others))

    def symmetric_difference(self, other: Iterable[Any]) -> "PSet[Any]":
        items = list(in_order(other))
        return self.union(items)._without(item for item in items if item in self)

    def issubset(self, other: Iterable[Any]) -> bool:
        return set(self).issubset(other)

    def issuperset(self, other: Iterable[Any]) -> bool:
        return all(item in self for item in other)

    def __or__(self, other: Set[Any]) -> "PSet[Any]":
        return self.union(other) if isinstance(other, Set) else NotImplemented

    def __sub__(self, other: Set[Any]) -> "PSet[T]":
        return self.difference(other) if isinstance(other, Set) else NotImplemented

    def __and__(self, other: Set[Any]) -> "PSet[T]":
        return self.intersection(other) if isinstance(other, Set) else NotImplemented

    def __xor__(self, other: Set[Any]) -> "PSet[Any]":
        return self.symmetric_difference(other) if isinstance(other, Set) else NotImplemented

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"


def _pset(members: PMap[T, None], depth: int) -> PSet[T]:
    made: PSet[T] = object.__new__(PSet)
    made._map = members
    made._depth = depth
    return made


def in_order(items: Iterable[T]) -> Iterable[T]:
    """The items, sorted if they come in a built-in set, whose own order differs from one process to the next."""
    return sorted(items, key=member_order) if isinstance(items, set | frozenset) else items


def member_order(item: Any) -> tuple[int, Any]:
    """A sort key for members of any types, which does not depend on their hashes."""
    if isinstance(item, int | float) and item == item:
        return 0, item
    if isinstance(item, str):
        return 1, item
    if isinstance(item, tuple):
        return 2, [member_order(part) for part in item]
    if isinstance(item, frozenset):
        return 3, sorted(map(member_order, item))
    return 4, repr(item)
