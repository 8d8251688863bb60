"""The inspector, used as a person would use it."""

import itertools
import json
import re

import pytest
import trio

import actorgraph as ag
from tests.server.inspector.graphs import MARKUP, counter

expect = pytest.importorskip("playwright.sync_api").expect


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def field(page, name):
    return page.get_by_label(name, exact=True)


def start(page, server, graph, thread, **fields):
    page.goto(server.address(graph, thread))
    expect(page.locator("h1")).to_have_text(thread)
    for name, text in fields.items():
        field(page, name).fill(str(text))
    button(page, "Start run").click()


def reaches(page, status):
    expect(page.locator("#status")).to_have_text(status)


def shows(page, name, value):
    """Wait for a member of the state."""
    text = re.compile(f"^{re.escape(name + json.dumps(value))}$")
    expect(page.locator("#state .leaf").filter(has_text=text)).to_be_visible()


def boxes(page, selector):
    return page.evaluate(
        "s => [...document.querySelectorAll(s)].map(e => e.getBoundingClientRect().toJSON())", selector
    )


def overlap(a, b, low, high):
    return a[low] < b[high] and b[low] < a[high]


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


def test_the_form_is_prefilled_and_shows_errors_beside_their_field(page, server):
    page.goto(server.address("research", "form"))
    expect(field(page, "width")).to_have_value("3")
    expect(field(page, "tone").locator("option")).to_have_text(["plain", "formal"])
    for name, text, message in [("notes", "[1,", "not JSON"), ("width", "x", "Give a number"), ("width", "0", "width")]:
        field(page, "notes").fill("")
        field(page, name).fill(text)
        button(page, "Start run").click()
        expect(page.locator(".field").filter(has=field(page, name)).locator(".error")).to_contain_text(message)
        expect(field(page, name)).to_be_focused()
        expect(field(page, name)).to_have_value(text)
    field(page, "as JSON").check()
    assert json.loads(field(page, "Input as JSON").input_value()) == {"topic": "", "width": 0}


def test_a_later_input_sends_only_what_was_filled_in(page, server):
    server.release("search", "write")
    server.call("POST", "research", "again", "/runs", input={"topic": "one", "width": 1, "tone": "formal"}, wait=True)
    page.goto(server.address("research", "again"))
    button(page, "New run").click()
    field(page, "topic").fill("two")
    button(page, "Start run").click()
    shows(page, "report", "On two")
    shows(page, "width", 1)
    shows(page, "tone", "formal")


@pytest.mark.parametrize(
    ("kind", "typed", "pressed", "answer"),
    [
        ("bool", None, "No", False),
        ("choice", None, "blue", "blue"),
        ("str", "true", "Send answer", "true"),
        ("int", str(2**70 + 1), "Send answer", 2**70 + 1),
        ("list", "[1, 2]", "Send answer", [1, 2]),
    ],
)
def test_a_question_takes_an_answer_of_its_type(page, server, kind, typed, pressed, answer):
    start(page, server, "ask", kind, **{"Input as JSON": json.dumps({"kind": kind})})
    reaches(page, "paused")
    expect(page.locator(".payload")).to_contain_text([f"Shown: {MARKUP}", MARKUP])
    expect(page.locator(".bar.paused")).to_be_visible()
    if typed:
        page.locator(".question").get_by_role("textbox").fill(typed)
    button(page, pressed).click()
    reaches(page, "done")
    expect(page.locator(".question")).to_have_count(0)
    expect(page.locator(".bar")).to_have_count(2)
    assert server.call("GET", "ask", kind)["state"]["answer"] == answer


def test_a_refused_answer_keeps_its_form_and_cancel_voids_it(page, server):
    start(page, server, "ask", "refused", **{"Input as JSON": '{"kind": "int"}'})
    answer = page.locator(".question").get_by_role("textbox")
    answer.fill("13")
    answer.press("Enter")
    expect(page.locator(".question .error")).to_contain_text("still open")
    expect(answer).to_have_value("13")
    button(page, "Cancel run").click()
    reaches(page, "cancelled")
    expect(page.locator(".question")).to_have_count(0)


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


def test_a_thread_joined_midway_says_so_and_lights_what_is_in_hand(page, server):
    start(page, server, "counter", "midway", to=5, hold=3)
    shows(page, "n", 3)
    page.reload()
    expect(page.locator("#notes")).to_contain_text("before the page connected")
    expect(field(page, "step: pending")).to_be_visible()
    server.release("step")
    shows(page, "n", 5)
    expect(field(page, "step: done, \N{MULTIPLICATION SIGN}2")).to_be_visible()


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


def test_a_large_state_opens_range_by_range(page, server):
    bulk = {"rows": list(range(200_000)), "text": "x" * 1_000_000}
    server.call("POST", "counter", "large", "/runs", input={"to": 1, "bulk": bulk}, wait=True)
    page.goto(server.address("counter", "large"))
    for name in ("200,000 items", "190,000 … 199,999", "199,900 … 199,999", "1,000,000 characters"):
        page.locator("#state [aria-expanded=false]").filter(has_text=name).press("Enter")
    shows(page, "199999", 199_999)
    assert page.locator("*").count() < 3000


def test_threads_are_listed_filtered_opened_and_forgotten(page, server):
    server.call("POST", "counter", "listed", "/runs", input={"to": 2}, wait=True)
    page.goto(server.url)
    page.get_by_role("combobox", name="Graph").select_option("counter")
    link = page.get_by_role("link", name="listed done")
    expect(link).to_be_visible()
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
    expect(page.locator("#notes")).to_contain_text("Some turns are missing")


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
    expect(page.locator("#notes")).to_contain_text("another process")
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
