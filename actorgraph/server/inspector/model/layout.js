// A layered drawing of a topology. "Along" is the direction of flow, and "across" is at right angles to it.
//
// Nodes take the even layers. Each edge has a waypoint in every layer that it passes, so that it keeps clear of nodes
// and has room for its label. An edge that closes a loop is laid out in reverse.

const START = "__start__", END = "__end__";
const LAYER_GAP = 19, ITEM_GAP = 18, LOOP_ROOM = 20, FRAME_PADDING = 12, FRAME_TITLE = 26;

/** Returns `{width, height, boxes, links}`. A subgraph's box has its own drawing as `inner`. */
function layOut(topology, { vertical, measure, nested = false }) {
  const boxes = new Map();
  for (const node of [{ name: START }, ...topology.nodes, { name: END }]) {
    const inner = node.graph ? layOut(node.graph, { vertical, measure, nested: true }) : null;
    const [width, height] = sizeOf(node, inner, measure, nested);
    const [along, across] = vertical ? [height, width] : [width, height];
    boxes.set(node.name, { node, inner, width, height, along, across, room: across, rank: 0, before: [], after: [] });
  }
  const links = linksOf(topology.edges, boxes);
  if (!links.some((link) => link.to.node.name === END)) boxes.delete(END);
  const layers = layersOf(rank([...boxes.values()], links), links, vertical, measure);
  order(layers);
  const across = spread(layers), along = advance(layers);
  const point = (a, b) => (vertical ? [b, a] : [a, b]);
  for (const box of boxes.values()) [box.x, box.y] = point(box.layer.middle - box.along / 2, box.at - box.across / 2);
  for (const link of links) route(link, point);
  const [width, height] = point(along, across);
  return { width, height, boxes: [...boxes.values()], links };
}

function sizeOf({ name }, inner, measure, nested) {
  if (name === START || name === END) return nested ? [8, 8] : [16, 16];
  if (!inner) return [Math.max(60, measure(name) + 26), 34];
  return [Math.max(inner.width, measure(name)) + 2 * FRAME_PADDING, inner.height + FRAME_TITLE + FRAME_PADDING];
}

/** One link for each pair of nodes and kind of edge, with the labels of all such edges. */
function linksOf(edges, boxes) {
  const links = new Map();
  for (const { source, target, conditional, label } of edges) {
    const key = JSON.stringify([source, target, conditional]);
    if (!links.has(key)) links.set(key, { from: boxes.get(source), to: boxes.get(target), conditional, labels: [] });
    if (label !== null && label !== target) links.get(key).labels.push(String(label));
  }
  return [...links.values()].map((link) => ({ ...link, label: link.labels.join(", ") }));
}

/** Mark the links that close a loop, and rank each box by the longest path to it. Returns the boxes in that order. */
function rank(boxes, links) {
  const leaving = new Map(boxes.map((box) => [box, []])), open = new Set(), done = new Set();
  for (const link of links) leaving.get(link.from).unshift(link);
  const visit = (box) => {
    open.add(box);
    for (const link of leaving.get(box)) {
      link.back = open.has(link.to);
      if (!link.back && !done.has(link.to)) visit(link.to);
    }
    open.delete(box);
    done.add(box);
  };
  for (const box of boxes) if (!done.has(box)) visit(box);
  const sorted = [...done].reverse(), end = boxes.find((box) => box.node.name === END);
  for (const box of sorted) {
    if (box.node.name !== START) box.rank = Math.max(box.rank, 2);
    for (const { to, back } of leaving.get(box)) if (!back) to.rank = Math.max(to.rank, box.rank + 2);
  }
  if (end) end.rank = Math.max(...boxes.filter((box) => box !== end).map((box) => box.rank)) + 2;
  return sorted;
}

function layersOf(boxes, links, vertical, measure) {
  const layers = Array.from({ length: Math.max(...boxes.map((box) => box.rank)) + 1 }, () => ({ items: [] }));
  const place = (item) => (item.layer = layers[item.rank]).items.push(item);
  boxes.forEach(place);
  for (const link of links) {
    if (link.from === link.to) {
      link.from.room = link.from.across + 2 * (LOOP_ROOM + (link.label ? (vertical ? measure(link.label) : 14) : 0));
      continue;
    }
    const [first, last] = link.back ? [link.to, link.from] : [link.from, link.to];
    link.chain = [first];
    for (let rank = first.rank + 1; rank <= last.rank; rank++) {
      const size = link.label && rank === first.rank + 1 ? [measure(link.label) * 0.85 + 4, 12] : [0, 0];
      const [along, room] = vertical ? size.reverse() : size;
      const item = rank === last.rank ? last : { rank, along, room, before: [], after: [] };
      if (item !== last) place(item);
      link.chain.at(-1).after.push(item);
      item.before.push(link.chain.at(-1));
      link.chain.push(item);
    }
  }
  return layers;
}

const meanAt = (items, otherwise) => (items.length ? sum(items.map((item) => item.at)) / items.length : otherwise);

/** Lessen crossings, by sorting each layer by where its neighbours are. */
function order(layers) {
  const number = ({ items }) => items.forEach((item, index) => (item.at = index - items.length / 2));
  layers.forEach(number);
  for (const side of ["before", "after", "before", "after", "before"]) {
    for (const layer of side === "before" ? layers : layers.toReversed()) {
      for (const item of layer.items) item.at = meanAt(item[side], item.at);
      layer.items.sort((a, b) => a.at - b.at);
      number(layer);
    }
  }
}

/** Set each item's position across, near its neighbours. Returns the extent. */
function spread(layers) {
  for (let sweep = 0; sweep < 40; sweep++) {
    for (const { items } of sweep % 2 ? layers.toReversed() : layers) {
      pack(items, items.map((item) => (sweep ? meanAt([...item.before, ...item.after], item.at) : 0)));
    }
  }
  // A label lines up with what follows it, so that its edge bends once.
  for (const { items } of layers.filter((_, rank) => rank % 2)) {
    const labels = items.filter((item) => item.room);
    if (labels.every((item) => item.after[0].before.length === 1)) pack(labels, labels.map((item) => item.after[0].at));
  }
  const items = layers.flatMap((layer) => layer.items);
  const low = items.reduce((least, item) => Math.min(least, item.at - item.room / 2), Infinity);
  for (const item of items) item.at -= low;
  return items.reduce((most, item) => Math.max(most, item.at + item.room / 2), 0);
}

/** Put items as near to `wanted` as their order and sizes allow. Those that would overlap move as one block. */
function pack(items, wanted) {
  const blocks = [], offsets = [], mean = (block) => block.total / block.count;
  items.forEach((item, index) => {
    offsets.push(index ? offsets[index - 1] + (items[index - 1].room + item.room) / 2 + ITEM_GAP : 0);
    let block = { total: wanted[index] - offsets[index], count: 1 };
    while (blocks.length && mean(blocks.at(-1)) > mean(block)) {
      const last = blocks.pop();
      block = { total: last.total + block.total, count: last.count + block.count };
    }
    blocks.push(block);
  });
  const shifts = blocks.flatMap((block) => Array(block.count).fill(mean(block)));
  items.forEach((item, index) => (item.at = shifts[index] + offsets[index]));
}

/** Set each layer's position along. Returns the extent. */
function advance(layers) {
  let edge = 0;
  for (const layer of layers) {
    layer.size = Math.max(0, ...layer.items.map((item) => item.along));
    layer.middle = edge + layer.size / 2;
    edge += layer.size + LAYER_GAP + (layer.size ? 0 : Math.min(40, 3 * (layer.items.length - 1)));
  }
  return edge - LAYER_GAP;
}

/** Where the link through `neighbour` meets a box. The links on one side fan out, so that each can be followed. */
function port(box, side, neighbour) {
  const sorted = box[side].toSorted((a, b) => a.at - b.at);
  const step = box.across < 20 ? 0 : Math.min(10, (box.across - 14) / sorted.length);
  return box.at + (sorted.indexOf(neighbour) - (sorted.length - 1) / 2) * step;
}

/** Give a link its SVG `path`, and the place of its label. */
function route(link, point) {
  if (!link.chain) {
    const { layer: { middle }, at, across, room } = link.from, side = at - across / 2, far = side - LOOP_ROOM - 4;
    link.path = `M${point(middle + 9, side)} C${point(middle + 20, far)} ${point(middle - 20, far)} ${point(middle - 9, side)}`;
    link.labelAt = point(middle, (side - LOOP_ROOM + at - room / 2) / 2);
    return;
  }
  const { chain } = link, first = chain[0], last = chain.at(-1);
  const stretch = (at, middle, back, forth) => [[middle - back / 2, at], [middle + forth / 2, at]];
  // Between two layers of nodes an edge just curves, unless it or its twin has a label there.
  const isStop = ({ rank, layer, before, after }) =>
    rank % 2 === 0 || layer.items.some((item) => item.room && item.before[0] === before[0] && item.after[0] === after[0]);
  const stops = [
    ...stretch(port(first, "after", chain[1]), first.layer.middle, -first.along, first.layer.size),
    ...chain.slice(1, -1).filter(isStop).flatMap(({ at, layer }) => stretch(at, layer.middle, layer.size, layer.size)),
    ...stretch(port(last, "before", chain.at(-2)), last.layer.middle, last.layer.size, -last.along),
  ];
  if (link.back) stops.reverse();
  // The last curve ends early, so that the arrowhead sits on a straight piece.
  stops.at(-2)[0] += link.back ? 7 : -7;
  link.path = stops.map(([along, across], index) => {
    if (index % 2 || !index) return `${index ? "L" : "M"}${point(along, across)}`;
    const [fromAlong, fromAcross] = stops[index - 1], half = (fromAlong + along) / 2;
    return `C${point(half, fromAcross)} ${point(half, across)} ${point(along, across)}`;
  }).join(" ");
  link.labelAt = point(chain[1].layer.middle, chain[1].at);
}
