// Making and updating elements. Text only ever becomes a text node or an attribute's value, never markup.

const $ = (id) => document.getElementById(id);
const isGiven = (value) => value !== null && value !== undefined && value !== false;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (isGiven(value)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (isGiven(child)) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Give `parent` these children, reusing the elements it has, so that focus, scrolling and clicks survive. */
function show(parent, ...children) {
  morph(parent, html("div", {}, children));
}

function morph(parent, model) {
  const had = [...parent.childNodes], wanted = [...model.childNodes];
  wanted.forEach((node, index) => {
    const old = had[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old.nodeType !== Node.TEXT_NODE) morphElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  for (const extra of had.slice(wanted.length)) extra.remove();
}

function morphElement(old, model) {
  for (const name of old.getAttributeNames()) if (!model.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of model.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  morph(old, model);
}

/** Listen on behalf of the descendants that have `data-NAME`, as `show` keeps no listeners of theirs. */
function delegate(parent, type, name, handle) {
  parent.addEventListener(type, (event) => {
    const target = event.target.closest(`[data-${name}]`);
    if (target) handle(target.dataset[name], event);
  });
}

const note = (...text) => html("p", { class: "note" }, text);
const pill = (status) => html("span", { class: `pill ${status ?? "idle"}` }, status ?? "new");

const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const isSame = (parts, others) => parts.every((part, index) => part === others?.[index]);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
