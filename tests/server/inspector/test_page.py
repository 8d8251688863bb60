"""The inspector, used as a person would use it."""

import itertools
import re

import trio

import actorgraph as ag
from tests.server.inspector.graphs import MARKUP, counter
from tests.server.inspector.steps import (
    boxes,
    button,
    expect,
    field,
    overlap,
    reaches,
    run,
    shows,
    start,
)


def test_a_run_shows_its_parallel_turns_retries_tokens_and_result(page, server):
    start(page, server, "research", "parallel", topic="actors")
    expect(field(page, "search: running, 3 of 3")).to_be_visible()
    expect(field(page, "cite: done")).to_be_visible()
    expect(field(page, "write: idle")).to_be_visible()
    bars = boxes(page, ".bar.running")
    assert len(bars) == 3
    for a, b in itertools.combinations(bars, 2):
        assert overlap(a, b, "left", "right") and not overlap(a, b, "top", "bottom")

    server.release("search")
    expect(page.locator("#output p")).to_have_text(["attempt 2", "Actors win"])
    expect(field(page, "write: running")).to_be_visible()
    server.release("write")
    reaches(page, "done")
    shows(page, "report", "On actors")
    expect(page.locator("#diff del")).to_have_text('""')
    expect(page.locator("#diff ins")).to_have_text('"On actors"')
    expect(page.locator("#notes")).to_be_empty()
    page.locator(".bar.retried").click()
    expect(page.locator("#turn")).to_contain_text("ConnectionError: the index is busy")


def test_a_page_opened_in_mid_answer_has_the_tokens_so_far_once(page, server):
    server.release("search")
    start(page, server, "research", "late tokens", topic="actors")
    for _ in range(2):
        expect(page.locator("#output .streaming")).to_have_text("Actors win")
        expect(field(page, "write: running")).to_be_visible()
        page.reload()
    server.release("write")
    reaches(page, "done")
    expect(page.get_by_role("group", name="write: 1 turn").locator(".bar")).to_have_class(["bar done"])


def test_markup_stays_text_and_special_keys_stay_keys_through_a_failure_and_its_resume(page, server):
    thread = f"{MARKUP}/#?&%é"
    start(page, server, "fragile", thread)
    reaches(page, "failed")
    page.locator(".bar.failed").click()
    for place in ("#failure", "#turn", "#output", "#threads", "#timeline", "#graph"):
        expect(page.locator(place)).to_contain_text(MARKUP)

    server.release("mended")
    button(page, "Resume").click()
    reaches(page, "done")
    for _ in range(2):
        expect(page.locator("#state > div > button .name")).to_have_text(["__proto__", "constructor"])
        shows(page, "polluted", MARKUP)
        shows(page, "a/b~", 2**70 + 1)
        button(page, "Previous change").click()
        expect(page.locator("#state")).to_have_text("{}")
        button(page, "Next change").click()
    assert page.evaluate("[document.images.length, 'polluted' in {}]") == [0, False]


def test_nested_graphs_and_loops_are_drawn_without_overlap(page, server):
    start(page, server, "nested", "drawn")
    names = ["draft: done", "team: running", "team > deep: done", "team > deep > leaf: done", "team > hold: running"]
    names = [name.replace(">", "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}") for name in [*names, "judge: idle"]]
    for name in names:
        expect(field(page, name)).to_be_visible()
    draft, team, deep, leaf, hold, judge = (boxes(page, f'[aria-label="{name}"] .box')[0] for name in names)
    for a, b in [*itertools.combinations([draft, team, judge], 2), (deep, hold)]:
        assert not (overlap(a, b, "left", "right") and overlap(a, b, "top", "bottom"))
    for outer, inner in [(team, deep), (team, hold), (deep, leaf)]:
        assert outer["left"] < inner["left"] < inner["right"] < outer["right"]
        assert outer["top"] < inner["top"] < inner["bottom"] < outer["bottom"]
    expect(page.locator(".edge.back.conditional")).to_have_count(1)
    expect(page.locator(".edge-label")).to_have_text([re.compile("again"), re.compile("good")])


def test_a_thread_joined_midway_shows_its_earlier_turns_and_the_node_at_work(page, server):
    start(page, server, "counter", "midway", to=5, hold=3)
    shows(page, "n", 3)
    page.reload()
    expect(page.locator(".bar.done").first).to_be_visible()
    expect(page.get_by_label(re.compile("^step: (pending|running)"))).to_be_visible()
    server.release("step")
    shows(page, "n", 5)
    expect(field(page, "step: done, \N{MULTIPLICATION SIGN}5")).to_be_visible()


def test_the_slider_moves_through_a_long_history_by_keyboard(page, server):
    start(page, server, "counter", "long", to=1200)
    reaches(page, "done")
    for _ in range(2):
        shows(page, "n", 1200)
        slider = page.get_by_role("slider")
        for key, n in [("ArrowLeft", 1199), ("Home", 0), ("ArrowRight", 1), ("PageUp", 121)]:
            slider.press(key)
            shows(page, "n", n)
        expect(page.locator("#state")).to_contain_text("121 items")
        expect(page.locator("#diff del")).to_have_text("120")
        page.reload()


def test_a_change_stays_on_show_while_the_run_goes_on(page, server):
    start(page, server, "counter", "pinned", to=9, hold=4)
    shows(page, "n", 4)
    for key in ("Home", "ArrowRight"):
        page.get_by_role("group", name="step: 5 turns").press(key)
    shows(page, "n", 2)
    server.release("step")
    expect(page.locator("#position")).to_have_text("change 2 of 9")
    shows(page, "n", 2)
    button(page, "Follow latest").press("Enter")
    shows(page, "n", 9)


def test_a_wide_fan_out_makes_few_elements(page, server):
    start(page, server, "wide", "wide")
    expect(page.locator("#position")).to_have_text("change 10,000 of 10,000")
    shows(page, "total", 10_000)
    expect(field(page, "one: done, \N{MULTIPLICATION SIGN}10,000")).to_be_visible()
    assert page.locator("*").count() < 3000
    page.reload()
    expect(page.locator("#turn-count")).to_contain_text("10,000 turns")
    assert page.locator("*").count() < 3000


def test_a_large_state_opens_range_by_range(page, server):
    bulk = {"rows": list(range(200_000)), "text": "x" * 1_000_000}
    server.call("POST", "counter", "large", "/runs", input={"to": 1, "bulk": bulk}, wait=True)
    page.goto(server.address("counter", "large"))
    for name in ("200,000 items", "190,000 … 199,999", "199,900 … 199,999", "1,000,000 characters"):
        page.locator("#state [aria-expanded=false]").filter(has_text=name).press("Enter")
    shows(page, "199999", 199_999)
    assert page.locator("*").count() < 3000


def test_threads_are_listed_newest_first_filtered_opened_and_forgotten(page, server):
    for thread in ("listed", "a newer", "newest"):
        run(server, "counter", thread, to=2)
    page.goto(server.url)
    page.get_by_role("combobox", name="Graph").select_option("counter")
    link = page.get_by_role("link", name="listed done")
    expect(link).to_contain_text("just now")
    assert page.locator("#threads .id").all_inner_texts()[:3] == ["newest", "a newer", "listed"]
    field(page, "Show threads by status").select_option("failed")
    expect(link).to_have_count(0)
    field(page, "Show threads by status").select_option("done")
    link.press("Enter")
    shows(page, "n", 2)
    server.call("DELETE", "counter", "listed")
    reaches(page, "new")
    field(page, "Thread to open").fill("..")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("Choose another name")


def test_it_fits_a_phone_and_follows_the_colour_scheme(page, server):
    page.set_viewport_size({"width": 340, "height": 700})
    start(page, server, "fragile", "narrow" * 20)
    reaches(page, "failed")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_no_change_is_missed_across_a_restart(page, own_server):
    server = own_server("sqlite:///runs.db")
    start(page, server, "counter", "t", to=10, hold=4)
    shows(page, "n", 4)
    server.kill()
    expect(page.locator("#connection")).to_have_text("reconnecting")
    page.context.set_offline(True)
    server.release("step")
    server.start()
    while server.call("GET", "counter", "t")["status"] != "done":
        page.wait_for_timeout(50)
    page.context.set_offline(False)
    reaches(page, "done")
    expect(page.locator("#state .members .value")).to_have_text([str(n) for n in range(1, 11)])
    expect(page.locator("#notes")).to_be_empty()
    expect(page.locator("#turn-count")).to_contain_text("10 turns")


def test_it_follows_another_process_and_says_what_was_pruned(page, own_server, tmp_path):
    async def run(input, keep=None):
        async with ag.open_store(f"sqlite:///{tmp_path / 'runs.db'}") as store:
            thread = counter().thread("t", store)
            await thread.run(input)
            if keep:
                await thread.prune(keep=keep)

    trio.run(run, {"to": 10}, 3)
    page.goto(own_server("sqlite:///runs.db").address("counter", "t"))
    shows(page, "n", 10)
    trio.run(run, {"to": 12})
    shows(page, "n", 12)
    expect(page.locator("#turn-count")).to_contain_text("5 turns")
    page.get_by_role("slider").fill("2")
    expect(page.locator("#state")).to_contain_text("pruned")
    page.get_by_role("slider").fill("9")
    shows(page, "n", 9)


def test_a_thread_that_a_restart_lost_is_not_left_on_show(page, own_server):
    server = own_server("memory://")
    start(page, server, "counter", "t", to=2)
    shows(page, "n", 2)
    server.kill()
    server.start()
    reaches(page, "new")
    expect(page.locator("#state")).to_have_text("This thread has no state yet.")


def test_it_works_under_a_prefix_with_a_token_that_is_in_no_url(page, own_server):
    server, urls = own_server("memory://", "s3cret", "/my/agents"), []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(server.address("counter", "t"))
    field(page, "Bearer token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#token-error")).to_contain_text("refused")
    field(page, "Bearer token").fill("s3cret")
    page.keyboard.press("Enter")
    field(page, "to").fill("2")
    page.keyboard.press("Enter")
    shows(page, "n", 2)
    page.reload()
    shows(page, "n", 2)
    assert all(url.startswith(server.url) and "s3cret" not in url for url in [*urls, page.url])
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
