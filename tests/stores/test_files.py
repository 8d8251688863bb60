import fcntl
import os

import pytest
import trio

from actorgraph import StoreError
from actorgraph.stores import _file_logs, _rules, open_backend
from tests.stores.support import create, fill, read_all

RECORDS = [b"record %d" % position for position in range(10)]


@pytest.fixture(autouse=True)
def short_logs(monkeypatch):
    monkeypatch.setattr(_file_logs, "_LOG_RECORDS", 4)


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)


def logs(tmp_path):
    return sorted(tmp_path.glob("store/threads/*/*.log"))


@pytest.mark.parametrize("whole", [0, 2, 4])
async def test_a_last_record_cut_at_any_byte_is_dropped_with_its_summary(whole, file_url, tmp_path):
    await create(file_url, RECORDS[: whole + 1])
    log = logs(tmp_path)[-1]
    data = log.read_bytes()
    for cut in range(1, 13 + 1 + 13 + len(RECORDS[whole]) + 1):
        log.write_bytes(data[:-cut])
        async with open_backend(file_url) as backend:
            head = await backend.head("t")
            assert (head and (head.end, head.summary)) == ((whole, b"%d" % (whole - 1)) if whole else None)
            assert await read_all(backend) == RECORDS[:whole]
            await fill(backend, [b"x"])
            assert await read_all(backend) == [*RECORDS[:whole], b"x"]


async def test_damage_to_any_byte_never_gives_a_wrong_answer(file_url, tmp_path, no_pauses):
    await create(file_url, RECORDS[:7])
    refused = total = 0
    async with open_backend(file_url) as backend:
        for path in tmp_path.glob("store/threads/*/*"):
            data = path.read_bytes()
            for at in range(len(data)):
                path.write_bytes(data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :])
                total += 1
                try:
                    found = await read_all(backend), (await backend.head("t")).summary
                except StoreError as error:
                    assert "damaged" in str(error)
                    refused += 1
                else:
                    assert found == (RECORDS[:7], b"6")
            path.write_bytes(data)
    # Only the summaries that were replaced go unread.
    assert total - refused == 7


@pytest.mark.parametrize("lost", [0, 1, 2])
async def test_a_lost_log_is_an_error_and_the_thread_can_be_deleted(lost, file_url, tmp_path):
    await create(file_url, RECORDS)
    logs(tmp_path)[lost].unlink()
    async with open_backend(file_url) as backend:
        with pytest.raises(StoreError, match="is missing"):
            await read_all(backend)
        await backend.delete("t", await backend.acquire("t", 60))
    assert not [*tmp_path.glob("store/[!i]*/*"), *tmp_path.glob("store/index/*/*")]


async def test_a_cut_in_an_earlier_log_is_an_error(file_url, tmp_path):
    await create(file_url, RECORDS)
    os.truncate(logs(tmp_path)[0], 60)
    async with open_backend(file_url) as backend:
        with pytest.raises(StoreError, match="is missing"):
            await read_all(backend)


async def test_the_head_and_recent_records_need_only_the_last_log(file_url, tmp_path):
    await create(file_url, RECORDS)
    for log in logs(tmp_path)[:-1]:
        log.write_bytes(b"unreadable" * 10)
    async with open_backend(file_url) as backend:
        assert [(head.end, head.summary) for head in await backend.heads(None, 5)] == [(10, b"9")]
        assert await read_all(backend, start=8) == RECORDS[8:]


@pytest.mark.parametrize("first", range(1, 11))
async def test_trimmed_records_leave_the_disk(first, file_url, tmp_path):
    await create(file_url, RECORDS)
    async with open_backend(file_url) as backend:
        await backend.trim("t", await backend.acquire("t", 60), first)
    stored = b"".join(log.read_bytes() for log in logs(tmp_path))
    assert [record for record in RECORDS if record in stored] == RECORDS[first:]
    async with open_backend(file_url) as backend:
        assert (await backend.head("t")).summary == b"9"
        await fill(backend, RECORDS)
        assert await read_all(backend, start=first) == RECORDS[first:] + RECORDS


@pytest.mark.parametrize("first", [2, 9])
async def test_a_trim_that_was_interrupted_loses_nothing(first, file_url, tmp_path):
    await create(file_url, RECORDS)
    before = {path: path.read_bytes() for path in tmp_path.glob("store/threads/*/*")}
    async with open_backend(file_url) as backend:
        await backend.trim("t", await backend.acquire("t", 60), first)
    for path, data in before.items():
        path.write_bytes(data)
    async with open_backend(file_url) as backend:
        await fill(backend, RECORDS)
        assert await read_all(backend) == RECORDS * 2


async def test_a_reader_is_not_confused_by_a_writer_that_trims_and_deletes(file_url):
    async def watch():
        while True:
            for head in await reader.heads(None, 5):
                assert head.summary == b"%d" % (head.end - 1)

    async with open_backend(file_url) as writer, open_backend(file_url) as reader, trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        for _ in range(15):
            await fill(writer, RECORDS)
            lease = await writer.acquire("t", 60)
            await writer.trim("t", lease, 9)
            await writer.delete("t", lease)
        nursery.cancel_scope.cancel()


async def test_a_stuck_lock_stops_only_the_writers_of_its_thread(file_url, tmp_path, monkeypatch):
    monkeypatch.setattr(_rules, "LOCK_SECONDS", 0.05)
    async with open_backend(file_url) as backend:
        await backend.append("t", await backend.acquire("t", 0), 0, b"x", None)
        with next(tmp_path.glob("store/leases/*")).open() as stuck:
            fcntl.flock(stuck, fcntl.LOCK_EX)
            with pytest.raises(StoreError, match="may be frozen"):
                await backend.acquire("t", 60)
            assert await read_all(backend) == [b"x"]
            await fill(backend, [b"y"], "other")
        await fill(backend, [b"z"])
