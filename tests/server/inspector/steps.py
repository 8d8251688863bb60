"""What a person does on the page, and looks for."""

import json
import re

import pytest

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


def run(server, graph, thread, **input):
    """Run a thread to its end or its pause, with no page looking on."""
    return server.call("POST", graph, thread, "/runs", input=input, wait=True)


def visit(page, server, graph, thread, status):
    page.goto(server.address(graph, thread))
    expect(page.locator("h1")).to_have_text(thread)
    reaches(page, status)


def inside(*path):
    return " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} ".join(path)
