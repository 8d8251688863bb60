"""`copy`, `delete` and `check`, and answering yes or no where more is allowed."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import actorgraph as ag
from actorgraph.stores import open_backend
from tests.cli import flows
from tests.cli.support import cli, records, terminal
from tests.stores.support import contents, ids, put, summary

STORE = "sqlite:///actorgraph.db"
RELEASE = """
import actorgraph as ag

async def approve(state, ctx):
    return {"answer": await ctx.interrupt("approve", expect=bool | dict)}

def build(edges):
    graph, pairs = ag.Graph(), [edge.split(">") for edge in edges.split()]
    for node in dict.fromkeys(node for pair in pairs for node in pair if node):
        graph.add_node(node, approve if node == "approve" else lambda state: {})
    for source, target in pairs:
        if (source, target) == ("approve", "draft"):
            graph.add_conditional_edges(source, lambda state: ag.END, [target, ag.END])
        else:
            graph.add_edge(source or ag.START, target)
    return graph.compile(name="orders")

def within(child):
    return ag.Graph().add_node("inner", child).add_edge(ag.START, "inner").compile(name="orders")

BASE = ">draft draft>approve approve>pay"
old = build(BASE)
beside = build(f"{BASE} draft>fraud fraud>pay")
before = build(">draft draft>fraud fraud>approve approve>pay")
after = build(">draft draft>approve approve>fraud fraud>pay")
renamed = build(">draft draft>review review>pay")
loop, loop_beside = build(f"{BASE} approve>draft"), build(f"{BASE} approve>draft draft>fraud fraud>pay")
nested, nested_beside = within(old), within(beside)
"""


@pytest.fixture
async def stored():
    async with ag.open_store(STORE) as store:
        for id in ("p1", "p2"):
            await flows.order.thread(id, store).run({"amount": 5}, metadata={"customer": id})
        for id in ("d1", "d2"):
            await flows.chain("drafts", flows.draft, schema=flows.Order).thread(id, store).run({"amount": 1})
        await store.save({"n": 1})


def left(*store):
    return [info["id"] for info in records("threads", *store)]


async def test_copy_says_what_it_did_and_can_be_run_again(stored):
    assert "Copied and verified 4 threads and 1 saved state." in cli("copy", STORE, "file://backup").stderr
    assert records("show", "p1", "--store", "file://backup") == records("show", "p1")
    assert "Already there, and verified: 5." in cli("copy", STORE, "file://backup").stderr
    cli("resume", "flows.py:order", "p1", "-a", "approve=y", "--store", "file://backup", code=3)
    refused = cli("copy", STORE, "file://backup", code=1)
    assert refused.stdout.startswith("p1: The target has another version") and "--replace" in refused.stderr
    outcomes = {line["thread"]: line["outcome"] for line in records("copy", STORE, "file://backup", "--replace")}
    assert (outcomes["p1"], outcomes["p2"]) == ("copied", "unchanged")


@pytest.mark.parametrize(
    ("source", "target", "says"),
    [
        ("sqlite:///typo.db", "sqlite:///new.db", "There is no store at"),
        (STORE, "backup.db", "TARGET takes a URL: sqlite:///backup.db"),
        (STORE, "sqlite:///./actorgraph.db", "the same store"),
        (STORE, "memory://", "ends with this command"),
    ],
)
async def test_copy_refuses_a_wrong_store_and_makes_no_file(stored, source, target, says, folder):
    before = set(folder.iterdir())
    assert says in cli("copy", source, target, code=2).stderr
    assert set(folder.iterdir()) == before


async def test_delete_shows_the_threads_and_asks(stored):
    for keys, code, remaining in [("\n", 1, 4), ("\x04", 1, 4), ("y\n", 0, 2)]:
        with terminal("delete", "--status", "done") as user:
            user.expect("d2 ")
            user.expect("Delete 2 threads (2 done) for good? [y/N] ")
            user.type(keys)
            assert user.finish() == code
        assert len(left()) == remaining


async def test_delete_keeps_a_thread_that_has_run_or_is_held_since_it_was_shown(stored):
    with terminal("delete", "--all") as user:
        user.expect("[y/N] ")
        cli("resume", "flows.py:order", "p1", "-a", "approve=y", code=3)
        async with open_backend(STORE) as backend:
            await backend.acquire("d1", 60)
            user.type("yes\n")
            assert user.finish() == 1
    assert "Deleted 2 threads. Kept 2." in user.text and left() == ["d1", "p1"]


async def test_delete_on_a_pipe_needs_a_choice_of_threads_and_yes(stored):
    for arguments, says in [
        ([], "Give either ids"),
        (["d1", "--status", "done", "-y"], "Give either ids"),
        (["--metadata", "{}", "-y"], "would match every thread"),
        (["--older-than", "30", "-y"], "as in 30d"),
        (["d1", "typo", "-y"], "no thread 'typo'"),
        (["d1"], "Add --yes"),
    ]:
        assert says in cli("delete", *arguments, code=2, input=b"y\n").stderr
    assert [info["id"] for info in records("delete", "--graph", "drafts", "--dry-run")] == ["d1", "d2"]
    assert len(left()) == 4
    assert records("delete", "--metadata", '{"customer": "p2"}', "-y")[0]["outcome"] == "deleted"
    cli("delete", "d1", "d1", "-y")
    assert left() == ["d2", "p1"]


async def test_delete_by_age_spares_a_thread_whose_age_is_unknown(stored):
    async with open_backend(STORE) as backend, ag.open_store(backend) as store:
        await put(backend, "old", summary("cancelled"))
        await put(backend, "damaged", b"?")
        cli("delete", "--older-than", "1.5h", "-y")
        assert await ids(store) == ["d1", "d2", "damaged", "p1", "p2"]
        cli("delete", "damaged", "-y")
        assert await ids(store, status="failed") == []


@pytest.fixture
def release():
    Path("release.py").write_text(RELEASE)


@pytest.mark.parametrize(
    ("old", "new", "problem", "nodes"),
    [
        ("old", "old", None, []),
        ("old", "after", None, []),
        ("old", "beside", "skips", ["fraud"]),
        ("old", "before", "skips", ["fraud"]),
        ("loop", "loop_beside", "skips", ["fraud"]),
        ("nested", "nested_beside", "skips", ["inner/fraud"]),
        ("old", "renamed", "unfit", []),
    ],
)
def test_check_says_which_threads_a_release_leads_past_a_new_node(release, old, new, problem, nodes):
    cli("run", f"release.py:{old}", "--thread", "t", code=3)
    expected = [("t", problem, nodes)] if problem else []
    found = records("check", f"release.py:{new}", code=int(bool(problem)))
    assert [(line["thread"], line["problem"], line["nodes"]) for line in found] == expected


def test_check_passes_a_thread_that_has_since_run_the_new_node(release):
    cli("run", "release.py:old", "--thread", "t", code=3)
    cli("run", "release.py:before", "--thread", "t", "--discard", code=3)
    assert "1 unfinished thread of 'orders': no problem" in cli("check", "release.py:before").stderr


async def test_check_names_other_graphs_and_damage_and_changes_nothing(release, stored, folder):
    cli("run", "release.py:old", "--thread", "t", code=3)
    with closing(sqlite3.connect("actorgraph.db")) as db:
        db.executescript("DROP TABLE entries; DROP TRIGGER summary_changed; DROP TRIGGER thread_deleted")
        db.executescript("UPDATE threads SET summary = x'00' WHERE name = 'p2'")
    before = contents(folder)
    done = cli("check", "release.py:beside", code=1)
    assert "p2 (failed) cannot be read." in done.stdout
    assert "t (paused) would skip a new node. It will not pass through 'fraud'." in done.stdout
    assert "other graphs: 1 of 'order'" in done.stderr
    assert contents(folder) == before


@pytest.mark.parametrize(("typed", "answer"), [("y", True), ("No", False), ('{"amount": 3}', {"amount": 3})])
def test_yes_or_no_answers_a_question_that_also_takes_a_dict(release, typed, answer):
    for id in ("t", "u"):
        cli("run", "release.py:old", "--thread", id, code=3)
    assert records("resume", "release.py:old", "t", "-a", f"approve={typed}")[-1]["state"] == {"answer": answer}
    with terminal("resume", "release.py:old", "u") as user:
        user.expect("[y/n, or JSON]: ")
        user.type(f"{typed}\n")
        assert user.finish() == 0
    assert json.dumps(records("show", "u")[0]["state"]) == json.dumps({"answer": answer})


async def test_threads_lists_the_newest_first_and_the_timers(stored):
    assert left("--order", "newest", "--limit", "3") == ["d2", "d1", "p2"]
    async with open_backend(STORE) as backend:
        await put(backend, "asleep", summary("paused", due=4_102_488_000))
    header, row = cli("threads", "--order", "due").stdout.splitlines()
    assert row.startswith("asleep") and row.index("2100-01-0") == header.index("DUE")


def test_show_has_the_turns_and_a_failures_frames_even_after_a_success():
    cli("run", "flows.py:failing", "--input", '{"amount": 5}', "--thread", "t", code=1)
    Path("mended").touch()
    cli("resume", "flows.py:failing", "t")
    shown = cli("show", "t").stdout
    assert re.search(r"2  pay +failed +[-\d]+ [:\d]+ +[\d.]+ m?s\n.*in pay\n.*flows.py.*in charge\n +ValueError", shown)
    assert "\x1b" not in shown and re.search(r"3  pay +done", shown)
    assert [turn["status"] for turn in records("show", "t", "--turns", "2")[0]["turns"]] == ["failed", "done"]
    assert records("show", "t", "--at", "0")[0]["turns"] == records("show", "t", "--turns", "0")[0]["turns"] == []


async def test_show_finds_the_last_turns_behind_many_edits():
    async with ag.open_store(STORE) as store:
        thread = flows.chain("drafts", flows.draft, schema=flows.Order).thread("t", store)
        for _ in range(3):
            await thread.run({"amount": 1})
        for amount in range(30):
            await thread.update({"amount": amount})
    assert [turn["number"] for turn in records("show", "t", "--turns", "2")[0]["turns"]] == [2, 3]
