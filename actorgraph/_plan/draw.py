"""A plan as a picture: one outline, spelled as Mermaid, DOT or JSON."""

import re
from collections.abc import Iterator
from typing import Any

from actorgraph._plan.plan import END, START, Plan, Vertex

Outline = dict[str, Any]


def outline(plan: Plan) -> Outline:
    """The topology as JSON-ready data, with each subgraph nested under its node."""
    nodes = [
        {"name": v.name, "join": v.join, "inbox": v.inbox, "graph": v.child and outline(v.child.plan)}
        for v in plan.vertices.values()
        if v.name != START
    ]
    edges = [
        {"source": vertex.name, "target": target, "conditional": conditional, "label": label}
        for vertex in plan.vertices.values()
        for target, conditional, label in dict.fromkeys(_arrows(vertex))
    ]
    return {"name": plan.name, "nodes": nodes, "edges": edges}


def _arrows(vertex: Vertex) -> Iterator[tuple[str, bool, str | None]]:
    for target in vertex.edges:
        yield target, False, None
    for router in vertex.routers:
        for label, target in router.targets.items():
            yield target, True, None if label == target else str(label)
        if router.otherwise is not None:
            yield router.otherwise, True, "otherwise"
    for target in vertex.destinations:
        yield target, True, None
    if not (vertex.edges or vertex.routers or vertex.destinations or vertex.name == START):
        yield END, False, None


def _ids(graph: Outline, prefix: str) -> dict[str, str]:
    """Names are users' text, so they appear only in labels, never as identifiers."""
    numbered = {node["name"]: f"{prefix}{index}" for index, node in enumerate(graph["nodes"])}
    return {START: f"{prefix}start", **numbered, END: f"{prefix}end"}


def mermaid(plan: Plan) -> str:
    """A Mermaid flowchart."""
    return "\n".join(["flowchart TD", *_mermaid_lines(outline(plan), "n", "    ")]) + "\n"


def _mermaid_lines(graph: Outline, prefix: str, indent: str) -> Iterator[str]:
    ids = _ids(graph, prefix)
    yield f"{indent}{ids[START]}([START])"
    for node in graph["nodes"]:
        box = f"{ids[node['name']]}[{_mermaid_text(node['name'])}]"
        if node["graph"]:
            yield f"{indent}subgraph {box}"
            yield from _mermaid_lines(node["graph"], ids[node["name"]] + "_", indent + "    ")
            yield f"{indent}end"
        else:
            yield indent + box
    yield f"{indent}{ids[END]}([END])"
    for edge in graph["edges"]:
        arrow = "-.->" if edge["conditional"] else "-->"
        label = f"|{_mermaid_text(edge['label'])}|" if edge["label"] else ""
        yield f"{indent}{ids[edge['source']]} {arrow}{label} {ids[edge['target']]}"


def _mermaid_text(text: str) -> str:
    """Labels are read as Markdown, so punctuation is kept only inside a word, where it means nothing."""
    return '"' + re.sub(r"(?<![^\W_])[_.-]|[_.-](?![^\W_])|[^\w .-]", lambda m: f"#{ord(m[0])};", text) + '"'


def dot(plan: Plan) -> str:
    """A Graphviz digraph."""
    head = [f"digraph {_dot_text(plan.name)} {{", "    compound=true;", "    node [shape=box, style=rounded];"]
    return "\n".join([*head, *_dot_lines(outline(plan), "n", "    "), "}"]) + "\n"


def _dot_lines(graph: Outline, prefix: str, indent: str) -> Iterator[str]:
    ids = _ids(graph, prefix)
    clusters = {node["name"] for node in graph["nodes"] if node["graph"]}
    yield f'{indent}{ids[START]} [label="START", shape=oval];'
    for node in graph["nodes"]:
        name, label = ids[node["name"]], _dot_text(node["name"])
        if node["graph"]:
            yield f"{indent}subgraph cluster_{name} {{"
            yield f"{indent}    label={label};"
            yield from _dot_lines(node["graph"], name + "_", indent + "    ")
            yield indent + "}"
        else:
            yield f"{indent}{name} [label={label}];"
    yield f'{indent}{ids[END]} [label="END", shape=oval];'
    for edge in graph["edges"]:
        yield indent + _dot_edge(edge, ids, clusters)


def _dot_edge(edge: Outline, ids: dict[str, str], clusters: set[str]) -> str:
    tail, head = ids[edge["source"]], ids[edge["target"]]
    style = ["style=dashed"] if edge["conditional"] else []
    if edge["label"]:
        style.append(f"label={_dot_text(edge['label'])}")
    # An edge cannot end at a cluster: it ends at a node inside and is clipped at the border.
    clipped = tail != head
    if edge["source"] in clusters:
        style += [f"ltail=cluster_{tail}"] * clipped
        tail += "_end"
    if edge["target"] in clusters:
        style += [f"lhead=cluster_{head}"] * clipped
        head += "_start"
    return f"{tail} -> {head} [{', '.join(style)}];" if style else f"{tail} -> {head};"


def _dot_text(text: str) -> str:
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return '"' + shown.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
