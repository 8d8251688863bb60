import re

import pytest

import actorgraph as ag
from tests.core.support import sketch

AWKWARD = ["end", 'a"] --> x["', "<b>&amp;</b>", "a\nb", "\\N\\", "`x`", "__x__", "1. x", "- x", "a|b;#1;", "线程"]


def branching():
    graph = sketch("START>plan web_search>END")
    return graph.add_conditional_edges("plan", lambda state: "go", {"go": "web_search"}, ag.END).compile()


def named(name):
    graph = ag.Graph().add_node(name, lambda state: None)
    return graph.add_conditional_edges(ag.START, lambda state: name, {name + "!": name}).compile(name=name)


def nested():
    middle = sketch("START>inner", inner=branching()).compile()
    return sketch("START>outer", outer=middle, options={"outer": {"destinations": ["outer"]}}).compile()


def test_mermaid_shows_edges_choices_and_labels():
    assert [line.strip() for line in branching().mermaid().splitlines()] == [
        "flowchart TD",
        "nstart([START])",
        'n0["plan"]',
        'n1["web_search"]',
        "nend([END])",
        "nstart --> n0",
        'n0 -.->|"go"| n1',
        'n0 -.->|"otherwise"| nend',
        "n1 --> nend",
    ]


def test_dot_shows_edges_choices_and_labels():
    text = branching().dot()
    for line in ('n1 [label="web_search"];', "nstart -> n0;", 'n0 -> n1 [style=dashed, label="go"];', "n1 -> nend;"):
        assert line in text


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_name_stays_text_in_mermaid(name):
    text, label = named(name).mermaid(), r'"([^"]*)"'
    assert re.sub(label, "", text) == re.sub(label, "", named("plain").mermaid())
    shown = re.findall(label, text)[0]
    assert re.sub(r"#(\d+);", lambda match: chr(int(match[1])), shown) == name
    assert not re.search(r"[<>`|\n&]|^[_-]|\. ", shown)


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_name_stays_text_in_dot(name):
    label = r'"(?:[^"\\\n]|\\.)*"'
    assert re.sub(label, "", named(name).dot()) == re.sub(label, "", named("plain").dot())


def test_subgraphs_are_drawn_inside_their_nodes():
    app = nested()
    assert re.findall(r'subgraph \w+\["(\w+)"\]', app.mermaid()) == ["outer", "inner"]
    assert "nstart -> n0_start [lhead=cluster_n0];" in app.dot()
    assert "n0_end -> n0_start [style=dashed];" in app.dot()
    assert app.topology()["nodes"][0]["graph"]["nodes"][0]["graph"] == branching().topology()
