"""Starting runs, answering questions and sending signals from the page."""

import json
import re

import pytest

from tests.server.inspector.graphs import MARKUP
from tests.server.inspector.steps import (
    button,
    expect,
    field,
    reaches,
    run,
    shows,
    start,
    visit,
)


def test_the_form_is_prefilled_and_shows_errors_beside_their_field(page, server):
    page.goto(server.address("research", "form"))
    expect(field(page, "width")).to_have_value("3")
    expect(field(page, "tone").locator("option")).to_have_text(["plain", "formal"])
    field(page, "topic").fill("actors")
    for name, text, message in [("notes", "[1,", "not JSON"), ("width", "x", "Give a number"), ("width", "0", "width")]:
        field(page, "notes").fill("")
        field(page, name).fill(text)
        button(page, "Start run").click()
        expect(page.locator(".field").filter(has=field(page, name)).locator(".error")).to_contain_text(message)
        expect(field(page, name)).to_be_focused()
        expect(field(page, name)).to_have_value(text)
    field(page, "as JSON").check()
    assert json.loads(field(page, "Input as JSON").input_value()) == {"topic": "actors", "width": 0}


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
        ("optional", "42", "Send answer", "42"),
        ("optional", None, "Send answer", None),
        ("either", "42", "Send answer", 42),
        ("any", "two words", "Send answer", "two words"),
        ("list", "[1, 2]", "Send answer", [1, 2]),
    ],
)
def test_a_question_takes_an_answer_of_its_type(page, server, kind, typed, pressed, answer):
    thread = f"{kind} {typed}"
    start(page, server, "ask", thread, **{"Input as JSON": json.dumps({"kind": kind})})
    reaches(page, "paused")
    expect(page.locator(".payload")).to_contain_text([f"Shown: {MARKUP}", MARKUP])
    expect(page.locator(".bar.paused")).to_be_visible()
    if typed:
        page.locator(".question").get_by_role("textbox").fill(typed)
    button(page, pressed).click()
    reaches(page, "done")
    expect(page.locator(".question")).to_have_count(0)
    expect(page.locator(".bar")).to_have_count(2)
    assert server.call("GET", "ask", thread)["state"]["answer"] == answer


def test_a_refused_answer_keeps_its_form_and_cancel_asks_first(page, server):
    start(page, server, "ask", "refused", **{"Input as JSON": '{"kind": "int"}'})
    answer = page.locator(".question").get_by_role("textbox")
    answer.fill("13")
    answer.press("Enter")
    expect(page.locator(".question > .error")).to_have_text("That answer was not accepted. Try another.")
    expect(answer).to_have_value("13")
    button(page, "Cancel run").click()
    expect(button(page, "Keep it")).to_be_focused()
    page.keyboard.press("Enter")
    assert server.call("GET", "ask", "refused")["status"] == "paused"
    button(page, "Cancel run").click()
    button(page, "Cancel the run").click()
    reaches(page, "cancelled")
    expect(page.locator(".question")).to_have_count(0)


def test_enter_submits_a_required_field_may_not_be_empty_and_shift_enter_adds_a_line(page, server):
    server.release("search", "write")
    visit(page, server, "research", "enter", "new")
    field(page, "topic").press("Enter")
    expect(page.locator(".field").filter(has=field(page, "topic")).locator(".error")).to_have_text("Fill this in.")
    for key in ("a", "Shift+Enter", "b", "Enter", "c", "Control+Enter"):
        page.keyboard.press(key)
    reaches(page, "done")
    assert server.call("GET", "research", "enter")["state"]["topic"] == "a\nb\nc"


def test_optional_text_takes_a_bare_word(page, server):
    visit(page, server, "orders", "bob", "new")
    field(page, "customer").fill("Bob")
    page.keyboard.press("Enter")
    shows(page, "customer", "Bob")


def test_a_new_run_continues_the_thread_or_starts_another_as_chosen(page, server):
    run(server, "orders", "first", customer="Ann")
    visit(page, server, "orders", "first", "done")
    button(page, "New run").click()
    expect(page.get_by_role("radio", name="Continue this thread")).to_be_checked()
    page.get_by_role("radio", name="Start a new thread").check()
    field(page, "currency").fill("usd")
    page.keyboard.press("Enter")
    expect(field(page, "currency")).to_have_attribute("aria-invalid", "true")
    field(page, "currency").fill("USD")
    page.keyboard.press("Enter")
    shows(page, "total", 42)
    shows(page, "customer", None)
    assert server.call("GET", "orders", "first")["state"]["total"] == 21


def test_a_question_of_a_record_type_has_a_form_with_its_fields(page, server):
    run(server, "ask", "record", kind="record")
    visit(page, server, "ask", "record", "paused")
    button(page, "Send answer").click()
    expect(field(page, "approved")).to_be_focused()
    field(page, "approved").select_option("false")
    field(page, "amount").fill("1.5")
    page.keyboard.press("Enter")
    expect(page.locator(".question > .error")).to_contain_text("That answer was not accepted: answer.amount")
    field(page, "amount").fill("15")
    field(page, "note").fill("Too much")
    page.keyboard.press("Enter")
    reaches(page, "done")
    answer = server.call("GET", "ask", "record")["state"]["answer"]
    assert answer == {"approved": False, "amount": 15, "note": "Too much"}


def test_a_double_click_answers_one_of_two_questions(page, server):
    run(server, "approvals", "twice", bills=["a", "b"])
    visit(page, server, "approvals", "twice", "paused")
    button(page, "Yes").first.click()
    expect(page.locator(".question")).to_have_count(1)
    # The second click of the pair, which comes once the other question has moved under the pointer.
    assert page.locator(".question button:hover").inner_text() == "Yes"
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    button(page, "No").press("Enter")
    reaches(page, "done")
    assert server.call("GET", "approvals", "twice")["state"] == {"bills": ["a", "b"], "a": True, "b": False}


def test_ctrl_enter_presses_the_button_that_has_the_focus_and_no_other(page, server):
    run(server, "approvals", "keys", bills=["a", "b"])
    visit(page, server, "approvals", "keys", "paused")
    button(page, "No").first.press("Control+Enter")
    expect(page.locator(".question")).to_have_count(1)
    expect(page.locator(".question")).to_be_focused()
    for key in ("Control+Enter", "Enter", "Tab", "Tab", "Control+Enter"):
        page.keyboard.press(key)
    reaches(page, "done")
    assert server.call("GET", "approvals", "keys")["state"] == {"bills": ["a", "b"], "a": False, "b": False}


def test_a_question_that_somebody_else_answers_goes_while_the_run_goes_on(page, server):
    start(page, server, "approvals", "shared", **{"Input as JSON": '{"bills": ["a"], "busy": true}'})
    expect(page.locator(".question")).to_be_visible()
    (question,) = server.call("GET", "approvals", "shared")["interrupts"]
    server.call("POST", "approvals", "shared", "/answers", id=question["id"], value=True)
    expect(page.locator(".question")).to_have_count(0)
    reaches(page, "running")
    server.release("busy")
    reaches(page, "done")


def test_an_expired_question_says_so_and_offers_no_answer(page, server):
    start(page, server, "approvals", "late", **{"Input as JSON": '{"bills": ["a"], "expires": 0.5}'})
    expect(page.locator(".question")).to_contain_text("This question expired")
    expect(page.locator(".question button")).to_have_text(["Go on without an answer"])
    button(page, "Go on without an answer").click()
    shows(page, "a", "expired")


def test_resume_says_what_is_awaited(page, server):
    run(server, "approvals", "awaited", bills=["a"])
    visit(page, server, "approvals", "awaited", "paused")
    button(page, "Resume").click()
    expect(page.locator("#notice")).to_contain_text(re.compile(r"waiting for an answer to .pay\?"))
    button(page, "Yes").press("Enter")
    reaches(page, "done")
    expect(page.locator("#notice")).to_be_hidden()


def test_a_waiting_thread_says_for_what_and_until_when_and_takes_a_signal(page, server):
    run(server, "ticket", "help")
    visit(page, server, "ticket", "help", "paused")
    expect(page.locator("#waits")).to_have_text(re.compile("listen waits for the signal .customer"))
    expect(field(page, "listen: paused")).to_be_visible()
    field(page, "Value").fill("It works now.")
    page.keyboard.press("Enter")
    shows(page, "heard", "It works now.")
    expect(page.locator("#waits")).to_have_text(re.compile(r"^follow_up sleeps until .+ \(in 3 days\)"))
    expect(button(page, "Send signal")).to_be_hidden()
    page.locator(".bar.paused").first.click()
    expect(page.locator("#turn")).to_contain_text(re.compile(r"Waited for.customer., for [\d.]+ m?s"))


def test_the_first_screen_has_the_questions_of_all_graphs_and_the_latest_failures(page, own_server):
    server = own_server("memory://")
    run(server, "approvals", "old", bills=["a"])
    run(server, "ticket", "asleep")
    run(server, "orders", "broke", currency="GBP")
    run(server, "ask", "new", kind="choice")
    page.goto(server.url)
    expect(page.locator(".question a")).to_have_text(["ask / new", "approvals / old"])
    expect(page.locator("#failures")).to_contain_text("KeyError: 'GBP'")
    button(page, "blue").click()
    expect(page.locator(".question a")).to_have_text(["approvals / old"])
    page.get_by_role("link", name="approvals / old").click()
    reaches(page, "paused")
    expect(page.locator(".question")).to_have_count(1)
    visit(page, server, "ask", "new", "done")
    shows(page, "answer", "blue")

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("combobox", name="Graph").select_option("counter")
    page.locator("#home").get_by_label("to", exact=True).fill("2")
    page.keyboard.press("Enter")
    shows(page, "n", 2)
