// JSON as a collapsible tree. Only what is open is made, and a long list opens range by range.

const RANGE = 100, SHORT_TEXT = 160, TEXT_PIECE = 10_000, ROWS_OPEN_AT_FIRST = 150;

class Tree {
  choices = new Map();
  marked = new Set();
  texts = new Map();

  /** Call `changed` when the user opens or closes something in `element`. */
  constructor(element, changed) {
    const choose = (id, isOpen) => {
      this.choices.set(id, isOpen);
      changed();
    };
    const isOpen = (event) => event.target.closest("button").getAttribute("aria-expanded") === "true";
    delegate(element, "click", "toggle", (id, event) => choose(id, !isOpen(event)));
    delegate(element, "click", "read", (id) => openReader(...this.texts.get(id)));
    delegate(element, "keydown", "toggle", (id, { key }) => {
      if (key === "ArrowRight" || key === "ArrowLeft") choose(id, key === "ArrowRight");
    });
  }

  /** Light these paths, and all that leads to them. */
  mark(paths) {
    this.marked = new Set(paths.flatMap((path) => path.map((_, depth) => JSON.stringify(path.slice(0, depth + 1)))));
  }

  /** The rows for a value's members, or one row if it has none. `path` tells it from others in this tree. */
  rows(value, path = []) {
    this.budget = ROWS_OPEN_AT_FIRST;
    return keysOf(value)?.length ? this.members(value, keysOf(value), path, 0) : this.row(null, value, path, 0);
  }

  /** As `rows`, but text is shown as it would be read: whole, with no quotes or escapes. */
  readable(value, path) {
    return typeof value === "string" && value ? this.text(value, path) : html("div", { class: "tree" }, this.rows(value, path));
  }

  members(value, keys, path, depth, from = 0, to = keys.length) {
    let step = 1;
    while (to - from > step * RANGE) step *= RANGE;
    const rows = [];
    this.budget -= (to - from) / step;
    for (let at = from; at < to; at += step) {
      const key = Array.isArray(value) ? at : keys[at], end = Math.min(at + step, to);
      rows.push(step === 1
        ? this.row(key, value[key], [...path, key], depth)
        : this.branch(JSON.stringify([...path, [at, step]]), false, html("span", { class: "muted" }, `${numeral(at)} … ${numeral(end - 1)}`),
          () => this.members(value, keys, path, depth + 1, at, end)));
    }
    return rows;
  }

  row(key, value, path, depth) {
    const id = JSON.stringify(path), keys = keysOf(value);
    const name = key !== null && html("span", { class: typeof key === "number" ? "name index" : "name" }, key === "" ? '""' : clip(String(key), SHORT_TEXT));
    const summary = (size) => [name, html("span", { class: "size" }, size), html("span", { class: "preview" }, jsonText(value, 80))];
    if (keys?.length) {
      const startsOpen = depth === 0 && keys.length <= 12 && this.budget > 0;
      return this.branch(id, startsOpen, summary(counted(keys.length, Array.isArray(value) ? "item" : "key")),
        () => this.members(value, keys, path, depth + 1));
    }
    if (typeof value === "string" && isLongText(value)) {
      return this.branch(id, false, summary(counted(value.length, "character")), () => this.text(value, path));
    }
    return html("div", { class: this.marked.has(id) ? "leaf marked" : "leaf" }, name,
      html("span", { class: `value ${typeof value}` }, jsonText(value)));
  }

  text(value, path) {
    const id = JSON.stringify(path), title = path.findLast((step) => typeof step === "string" && !["ins", "del"].includes(step));
    if (isLongText(value)) this.texts.set(id, [title ?? "Text", value]);
    return html("div", { class: "text" }, html("p", { class: proseClass(value) }, clip(value, TEXT_PIECE)),
      isLongText(value) && html("button", { type: "button", class: "small", "data-read": id }, value.length > TEXT_PIECE ? "Read all" : "Enlarge"));
  }

  branch(id, startsOpen, summary, contents) {
    const isOpen = this.choices.get(id) ?? startsOpen;
    const attributes = { type: "button", class: this.marked.has(id) && "marked", "data-toggle": id, "aria-expanded": String(isOpen) };
    return html("div", {}, html("button", attributes, summary), isOpen && html("div", { class: "members" }, contents()));
  }
}

const isLongText = (text) => text.length > SHORT_TEXT || text.includes("\n");

/** A list stands for its own keys, as only their number is needed. */
const keysOf = (value) => (!isContainer(value) ? null : Array.isArray(value) ? value : Object.keys(value));
