// The picture of the graph.

const GRAPH_MARGIN = 22, MIN_SCALE = 0.7, MAX_NAME = 28;

class GraphView {
  nodes = new Map();

  constructor(element) {
    this.element = element;
    this.ruler = document.createElement("canvas").getContext("2d");
    this.ruler.font = `500 13px ${getComputedStyle(element).fontFamily}`;
  }

  /** `tracks` are the timeline's. */
  render(topology, thread, tracks) {
    const room = this.element.clientWidth;
    if (topology !== this.topology || room !== this.room) this.draw(topology, room);
    Object.assign(this, { topology, room });
    const waiting = new Set([...thread.questions.values(), ...thread.waits].flatMap(({ path, node }) =>
      [...path, node].map((name, depth) => nodeKey(path.slice(0, depth), name))));
    const author = Number.isInteger(thread.changes?.pinned) && thread.changes.get(thread.changes.cursor);
    for (const [key, { group, badge, label }] of this.nodes) {
      const track = tracks.get(key), turns = track?.turns.size;
      const status = nodeStatus(track, waiting.has(key), thread.pending.has(key));
      const count = turns > 1 && (track.running ? `${numeral(track.running)} of ${numeral(turns)}` : `×${numeral(turns)}`);
      group.setAttribute("class", `node ${status}${author && key === nodeKey([], author.node) ? " author" : ""}`);
      group.setAttribute("aria-label", `${label}: ${status}${count ? `, ${count}` : ""}`);
      show(badge, count && badgeOf(count));
    }
  }

  /** The flow runs to the right if that fits, or if it is no narrower running down. */
  draw(topology, room) {
    const measure = (text) => this.ruler.measureText(clip(text, MAX_NAME)).width;
    const scaleOf = ({ width }) => Math.min(1.2, room / (width + 2 * GRAPH_MARGIN));
    let drawing = layOut(topology, { vertical: false, measure });
    if (scaleOf(drawing) < MIN_SCALE) {
      const down = layOut(topology, { vertical: true, measure });
      if (down.width < drawing.width) drawing = down;
    }
    const scale = Math.max(MIN_SCALE, scaleOf(drawing));
    const width = drawing.width + 2 * GRAPH_MARGIN, height = drawing.height + 2 * GRAPH_MARGIN;
    const size = { width: Math.floor(width * scale), height: Math.floor(height * scale) };
    this.nodes.clear();
    this.element.replaceChildren(svg("svg", { ...size, viewBox: `${-GRAPH_MARGIN} ${-GRAPH_MARGIN} ${width} ${height}` },
      svg("defs", {}, arrowhead("arrow"), arrowhead("arrow-back")), this.contents(drawing, [])));
  }

  contents({ boxes, links }, path) {
    return [
      links.map(({ path: d, conditional, back }) => svg("path", {
        d,
        class: `edge${conditional ? " conditional" : ""}${back ? " back" : ""}`,
        "marker-end": back ? "url(#arrow-back)" : "url(#arrow)",
      })),
      links.filter((link) => link.label).map(({ label, labelAt: [x, y] }) =>
        svg("text", { class: "edge-label", x, y }, clip(label, MAX_NAME), svg("title", {}, label))),
      boxes.map((box) => ([START, END].includes(box.node.name) ? terminal(box) : this.node(box, path))),
    ];
  }

  node({ node, inner, x, y, width, height }, path) {
    const label = nodeLabel({ path, node: node.name });
    const facts = [label, node.join !== "all" && `join: ${node.join}`, node.inbox && "has an inbox"];
    const badge = svg("g", { class: "badge", transform: `translate(${width + 6} -2)` });
    const group = svg("g", { role: "img" },
      svg("title", {}, facts.filter(Boolean).join(", ")),
      svg("rect", { class: inner ? "box frame" : "box", width, height, rx: inner ? 12 : 8 }),
      svg("text", { class: "name", x: width / 2, y: inner ? 15 : height / 2 }, clip(node.name, MAX_NAME)),
      badge);
    this.nodes.set(nodeKey(path, node.name), { group, badge, label });
    const inside = inner && svg("g", { transform: `translate(${(width - inner.width) / 2} ${FRAME_TITLE})` },
      this.contents(inner, [...path, node.name]));
    return svg("g", { transform: `translate(${x} ${y})` }, group, inside);
  }
}

function nodeStatus(track, isWaiting, isPending) {
  if (track?.running) return "running";
  if (isWaiting) return "paused";
  if (isPending) return "pending";
  if (track?.failed) return "failed";
  return !track || track.status === "paused" ? "idle" : track.status;
}

function badgeOf(text) {
  const width = 10 + 6.2 * text.length;
  return [svg("rect", { x: -width, y: -8, width, height: 16, rx: 8 }), svg("text", { x: -width / 2 }, text)];
}

function terminal({ node, x, y, width }) {
  const name = node.name === START ? "start" : "end", r = width / 2;
  return svg("circle", { class: `terminal ${name}`, cx: x + r, cy: y + r, r: r - 1 }, svg("title", {}, name));
}

function arrowhead(id) {
  const size = { markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" };
  return svg("marker", { id, viewBox: "0 0 8 8", refX: 7.5, refY: 4, orient: "auto", ...size }, svg("path", { d: "M0 .7 8 4 0 7.3z" }));
}
