"""Finding out what happened in a run that the page did not see, and trying it again."""

import re
import shutil

from tests.server.inspector.steps import (
    boxes,
    button,
    expect,
    field,
    inside,
    reaches,
    run,
    shows,
    start,
    visit,
)
from tests.threads.test_fixtures import FIXTURES


def test_a_stored_thread_shows_its_parallel_turns_and_retries(page, server):
    server.release("search", "write")
    run(server, "research", "stored", topic="actors")
    visit(page, server, "research", "stored", "done")
    expect(page.locator("#turn-count")).to_contain_text("6 turns")
    expect(page.get_by_role("group", name="search: 3 turns")).to_contain_text("3 at once")
    page.get_by_role("group", name="cite: 1 turn").press("Home")
    for text in ("attempt 1", "retried after", "ConnectionError: the index is busy", "graphs.py:"):
        expect(page.locator("#turn")).to_contain_text(text)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#turn")).to_contain_text("attempt 2")
    expect(page.locator("#turn")).not_to_contain_text("ConnectionError")
    expect(page.locator("#result")).to_have_text("reportOn actors")


def test_a_failure_in_a_subgraph_is_explained_mended_in_a_fork_and_compared(page, server):
    run(server, "orders", "gbp", currency="GBP")
    visit(page, server, "orders", "gbp", "failed")
    expect(page.locator("#failure header b")).to_have_text(inside("billing", "charge"))
    expect(page.locator("#failure .error")).to_have_text("KeyError: 'GBP'")
    expect(page.locator("#failure .frames b")).to_have_text(["rate_of", "charge"])
    expect(page.locator("#failure .leaf")).to_have_text("price21")
    button(page, "Show the state of billing").click()
    expect(page.locator("#subgraphs-panel")).to_be_focused()
    expect(page.locator("#subgraphs ins")).to_have_text('"reserved"')

    button(page, "Edit and run again from here…").press("Enter")
    dialog = page.get_by_role("dialog")
    field(dialog, "Name of the new thread").fill("gbp")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("A thread of that name exists already.")
    field(dialog, "Name of the new thread").fill("usd")
    field(dialog, "currency").fill("dollars")
    page.keyboard.press("Enter")
    expect(field(dialog, "currency")).to_have_attribute("aria-invalid", "true")
    field(dialog, "currency").fill("USD")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("usd")
    for _ in range(2):
        expect(page.get_by_role("row", name="Status")).to_have_text(re.compile("failed.*GBP.*done"))
        expect(page.get_by_role("row", name="currency")).to_have_text("currencyGBPUSD")
        expect(page.get_by_role("row", name="total").last).to_have_text("total042")
        expect(page.get_by_role("row", name="customer")).to_have_count(0)
        page.reload()
    expect(page.locator(".bar.failed")).to_have_count(2)
    expect(page.locator("#failure")).to_be_hidden()
    assert server.call("GET", "orders", "gbp")["status"] == "failed"


def test_a_failure_in_a_graph_that_a_node_runs_names_the_inner_node(page, server):
    run(server, "delegating", "nested run", any=1)
    visit(page, server, "delegating", "nested run", "failed")
    expect(page.locator("#failure header b")).to_have_text(inside("lead", "helper", "convert"))
    expect(button(page, "Edit and run again from here…")).to_be_visible()


def test_an_edit_at_an_earlier_change_replaces_a_list_and_runs_on_from_there(page, server):
    run(server, "orders", "eur")
    visit(page, server, "orders", "eur", "done")
    page.get_by_role("slider").fill("1")
    button(page, "Edit and run…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("goes on with billing")
    field(dialog, "log").fill('["by hand"]')
    field(dialog, "Name of the new thread").fill("by hand")
    button(page, "Fork and run").click()
    expect(page.locator("h1")).to_have_text("by hand")
    reaches(page, "done")
    assert server.call("GET", "orders", "by hand")["state"]["log"] == ["by hand", "reserved", "confirmed"]


def test_a_change_by_a_subgraph_shows_the_changes_inside_and_a_long_value_can_be_read(page, server):
    value = run(server, "orders", "read")["value"]
    visit(page, server, "orders", "read", "done")
    expect(page.locator("#result")).to_contain_text("Total: 21 EUR")
    button(page, "Read all").click()
    assert page.locator("#reader-text").text_content() == value
    page.keyboard.press("Escape")
    page.locator("#changes").get_by_role("button", name="billing").click()
    expect(page.locator("#diff [data-toggle] .name")).to_have_text(
        [inside("billing", "reserve"), inside("billing", "charge")]
    )
    expect(page.locator("#diff .members ins")).to_have_text(['"reserved"', "21"])


def test_one_run_of_several_can_be_shown_alone(page, server):
    for to in (2, 5):
        run(server, "counter", "runs", to=to)
    visit(page, server, "counter", "runs", "done")
    expect(page.locator("#turn-count")).to_contain_text("5 turns")
    expect(page.locator(".gap")).to_have_count(1)
    field(page, "Runs to show").select_option(index=2)
    expect(page.locator("#turn-count")).to_contain_text("3 turns")
    expect(page.locator(".gap")).to_have_count(0)


def test_a_server_killed_in_a_turn_leaves_a_broken_attempt_a_gap_and_no_banner(page, own_server):
    server = own_server("sqlite:///runs.db")
    start(page, server, "slow", "t")
    expect(page.locator(".bar.running")).to_be_visible()
    server.kill()
    expect(page.locator(".bar.unknown")).to_be_visible()
    button(page, "Cancel run").click()
    button(page, "Cancel the run").click()
    expect(page.locator("#problem")).to_contain_text("cannot be reached")
    server.start()
    expect(page.locator(".bar.broken")).to_be_visible()
    expect(page.locator("#problem")).to_be_hidden()
    server.release("slow")
    for _ in range(2):
        reaches(page, "done")
        expect(page.locator(".bar")).to_have_class(["bar done", "bar broken"])
        (broken,), (gap,), (done,) = (boxes(page, name) for name in (".bar.broken", ".gap", ".bar.done"))
        assert broken["right"] < gap["right"] <= done["left"] + 1
        expect(page.locator("#problem")).to_be_hidden()
        page.reload()
    page.locator(".bar.broken").click()
    expect(page.locator("#turn")).to_contain_text("The process stopped")


def test_a_click_on_a_bar_survives_a_redraw_in_the_middle_of_it(page, server):
    page.set_viewport_size({"width": 2400, "height": 900})
    start(page, server, "slow", "redrawn")
    bar, ticks = page.locator(".bar.done"), page.locator(".tick")
    expect(page.locator(".bar.running")).to_be_visible()
    expect(ticks.nth(5)).to_be_attached()
    server.release("slow")
    reaches(page, "done")
    bar.hover()
    page.mouse.down()
    page.set_viewport_size({"width": 500, "height": 900})
    expect(ticks.nth(5)).not_to_be_attached()
    bar.hover()
    page.mouse.up()
    expect(page.locator("#turn")).to_contain_text("only")


def test_each_action_that_is_not_allowed_says_so_and_the_rest_goes_on(page, own_server):
    server = own_server("memory://", "", "/agents")
    run(server, "orders", "t", currency="GBP")
    server.release(*(f"no-{action}" for action in ("list", "frames", "update", "delete", "resume", "signal")))
    visit(page, server, "orders", "t", "failed")
    expect(page.locator("#threads")).to_contain_text("You are not allowed to list threads.")
    expect(page.locator("#failure")).to_contain_text("You are not allowed to see where it was raised.")
    expect(page.locator("#failure .error")).to_have_text("KeyError: 'GBP'")
    expect(page.locator("#problem")).to_be_hidden()
    button(page, "Resume").click()
    expect(page.locator("#problem")).to_have_text("You are not allowed to resume this thread.")
    button(page, "Signal").click()
    page.keyboard.type("hello\n")
    expect(page.locator("#signal")).to_contain_text("You are not allowed to send this thread a signal.")

    button(page, "Edit and run…").click()
    field(page.get_by_role("dialog"), "currency").fill("USD")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("You are not allowed to make an edited copy")
    (server.folder / "no-update").unlink()
    button(page, "Fork and run").click()
    expect(page.locator("#problem")).to_have_text("You are not allowed to run this copy.")
    shows(page, "currency", "USD")

    server.release("no-read")
    page.reload()
    expect(page.locator("#problem")).to_have_text("You are not allowed to see this graph.")


def test_an_edited_fork_says_that_its_question_is_from_before_the_edit(page, server):
    run(server, "payment", "ten", amount=10)
    visit(page, server, "payment", "ten", "paused")
    button(page, "Edit and run…").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"still waits for an answer to .pay\?"))
    field(page.get_by_role("dialog"), "amount").fill("999")
    page.keyboard.press("Enter")
    for _ in range(2):
        expect(page.locator("#notice")).to_contain_text("edited after")
        expect(page.locator(".payload")).to_have_text("10 euros")
        page.reload()
    button(page, "Yes").press("Enter")
    expect(page.locator(".payload")).to_have_text("999 euros")
    expect(page.locator("#notice")).to_be_hidden()


def test_answering_on_the_first_screen_leaves_the_same_question_of_a_fork(page, own_server):
    server = own_server("memory://")
    run(server, "payment", "original", amount=10)
    server.call("POST", "payment", "original", "/fork", id="copy")
    server.call("POST", "payment", "copy", "/resume", wait=True)
    page.goto(server.url)
    expect(page.locator(".question a")).to_have_text(["payment / copy", "payment / original"])
    button(page, "Yes").first.press("Enter")
    expect(page.locator(".question a")).to_have_text(["payment / original"])


def test_turns_are_drawn_once_where_the_stream_names_runs_differently_as_a_fleet_does(page, own_server):
    server = own_server("memory://", "", "/fleet")
    server.release("rename-runs")
    start(page, server, "counter", "t", to=3, hold=2)
    for status in ("running", "done"):
        reaches(page, status)
        expect(page.locator("#turn-count")).to_contain_text("3 turns")
        expect(page.locator("#runs option").first).to_have_text("All 1 runs")
        server.release("step")


def test_version_1_threads_open_say_why_no_turn_is_drawn_and_go_on(page, own_server, tmp_path):
    shutil.copy(FIXTURES / "store.db", tmp_path)
    server = own_server("sqlite:///store.db")
    for thread, reason in (("entries", "stored without their times"), ("snapshot", "No turns are stored")):
        visit(page, server, "fixture", thread, "paused")
        expect(page.locator("#notes")).to_contain_text(reason)
        button(page, "Yes").press("Enter")
        reaches(page, "done")
        expect(page.locator("#turn-count")).to_contain_text("3 turns")
