"""The members of a Redis store's index, which is one set that is sorted by text.

A member is a letter for the order, a bucket, a time unless the order is by id, and the thread's id.
"""

import math
import struct

from actorgraph.stores._index import Indexed
from actorgraph.stores._query import Order, Query, SortKey

_SIGN, _ALL = 1 << 63, (1 << 64) - 1
_TIME = slice(12, 28)


def _time_text(time: float) -> str:
    """16 hex digits, which sort as the numbers do."""
    (bits,) = struct.unpack(">Q", struct.pack(">d", time + 0.0))
    return f"{bits ^ (_ALL if bits & _SIGN else _SIGN):016x}"


def _time(text: str) -> float:
    bits = int(text, 16)
    time: float = struct.unpack(">d", struct.pack(">Q", bits ^ (_SIGN if bits & _SIGN else _ALL)))[0]
    return time


def prefixes(entry: Indexed) -> str:
    """A thread's members without its id, with a space between them."""
    if not entry.bucket:
        return ""
    due = "" if entry.due is None else f" d{entry.bucket}{_time_text(entry.due)}"
    return f"i{entry.bucket} n{entry.bucket}{_time_text(-entry.updated)}{due}"


def order_to_read(query: Query) -> Order:
    """With a filter on time, an answer by id comes from reading all the members in that span of time."""
    if query.order != "id":
        return query.order
    if query.due_before is not None:
        return "due"
    return "id" if (query.updated_since, query.updated_before) == (None, None) else "newest"


def bounds(query: Query, bucket: str) -> tuple[bytes, bytes]:
    """The span of a bucket's members to read, as ZRANGEBYLEX takes it."""
    by, (first, after) = order_to_read(query), query.after
    start = f"({by[0]}{bucket}"
    if by == "id":
        return (start + after).encode(), start.encode() + b"\xff"
    if by != query.order:
        first, after = -math.inf, ""
    last = query.due_before if by == "due" else None if query.updated_since is None else -query.updated_since
    if by == "newest" and query.updated_before is not None:
        first, after = max((first, after), (math.nextafter(-query.updated_before, math.inf), ""))
    end = start + _time_text(math.inf if last is None else last)
    return (start + _time_text(first) + after).encode(), end.encode() + b"\xff"


def sort_key_of(query: Query, member: str) -> SortKey:
    thread = member[_TIME.start if member[0] == "i" else _TIME.stop :]
    return 0.0 if query.order == "id" else _time(member[_TIME]), thread
