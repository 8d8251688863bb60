"""The stored shapes of entries and snapshots."""

import copy
import json
from contextlib import suppress
from typing import Any

import attrs
import pytest

import actorgraph as ag
from actorgraph._codec.classes import Classes
from actorgraph._journal.converter import Decoders, Decoding, Encoders, dump, load
from actorgraph._journal.records import pack_record, unpack_record
from actorgraph._journal.summary import unpack_summary
from actorgraph._threads import journal
from actorgraph.stores import open_backend
from tests.threads.support import answering, asks, build, chain, says


def test_values_are_read_in_the_order_of_writing_whatever_their_field_or_container():
    @attrs.frozen
    class Shape:
        required: tuple[Any, ...]
        pairs: dict[int, list[Any]]
        optional: Any = None

    first, second, classes = (1,), (2,), Classes(())
    value = Shape((first, second), {7: [second]}, first)
    data = json.loads(json.dumps(dump(value, Shape, Encoders(classes))))
    assert (data["pairs"], data["optional"]) == ([[7, [{"$": 1}]]], {"$": 0})
    assert load(data, Shape, Decoders(Decoding(classes, False, False))) == value


def malformed(data):
    """Copies of JSON data, in each of which one part is missing or of another type."""
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        shorter = copy.copy(data)
        del shorter[key]
        yield shorter
        for part in [[] if data[key] is None else None, *malformed(data[key])]:
            changed = copy.copy(data)
            changed[key] = part
            yield changed


@pytest.mark.parametrize("from_snapshot", [False, True])
async def test_a_malformed_line_with_a_good_checksum_raises_nothing_but_store_error(from_snapshot, monkeypatch):
    if from_snapshot:
        monkeypatch.setattr(journal, "_SNAPSHOT_RATIO", 0)
        monkeypatch.setattr(journal, "_SNAPSHOT_AFTER_BYTES", 0)
    app = build({"a": says("a"), "sub": chain(x=asks(), y=asks()), "j": says("j")}, ">a >sub a>j sub>j")
    async with open_backend("memory://") as backend, ag.open_store(backend) as store:
        thread = app.thread("t", store)
        await thread.resume(answering(await thread.run()))
        await thread.update({"text": "edited"})
        summary, records = unpack_summary((await backend.head("t")).summary), await backend.read("t", 0, 99)

        async def read(_, start, count):
            return records[start : start + count]

        monkeypatch.setattr(type(backend), "read", staticmethod(read))
        refused = 0
        for at in range(summary.snapshot, len(records)):
            whole = records[at]
            flags, body = unpack_record(whole, summary.salt, at)
            for lines in malformed([json.loads(line) for line in body.splitlines()]):
                records[at] = pack_record(flags, summary.salt, at, "\n".join(map(json.dumps, lines)).encode())
                refused += 1
                with suppress(ag.StoreError):
                    await thread.load()
                    refused -= 1
            records[at] = whole
        assert refused > 100
