// JSON values, and a state that moves back and forth through its changes.

const isContainer = (value) => typeof value === "object" && value !== null;
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);

/** As `JSON.parse`, but an integer that a double would round becomes a BigInt. */
function parseJson(text) {
  if (!/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (key, value, context) =>
    typeof value === "number" && /^-?\d{16,}$/.test(context?.source) && !Number.isSafeInteger(value)
      ? BigInt(context.source)
      : value);
}

/** JSON on one line. It stops reading the value once it has about `room` characters. */
function jsonText(value, room = Infinity) {
  if (typeof value === "string") return JSON.stringify(clip(value, Math.max(room, 8)));
  if (!isContainer(value)) return String(value);
  const isList = Array.isArray(value);
  let text = "";
  for (const key of isList ? value.keys() : Object.keys(value)) {
    if (text) text += ", ";
    if (text.length >= room) {
      text += "…";
      break;
    }
    if (!isList) text += `${jsonText(key, room)}: `;
    text += jsonText(value[key], room - text.length);
  }
  return isList ? `[${text}]` : `{${text}}`;
}

/** Whole JSON, for a person to read or edit. It takes several lines if it is long. */
function indentedJson(value) {
  if (jsonText(value, 61).length <= 60) return jsonText(value);
  return JSON.stringify(value, (key, item) => (typeof item === "bigint" ? JSON.rawJSON(String(item)) : item), 2);
}

/** Each place where two values differ, as `{path, left, right}`. What one of them lacks is undefined. */
function* differences(left, right, path = []) {
  if (!isContainer(left) || !isContainer(right) || Array.isArray(left) !== Array.isArray(right)) {
    if (left !== right) yield { path, left, right };
    return;
  }
  for (const key of new Set([...Object.keys(left), ...Object.keys(right)])) {
    yield* differences(own(left, key), own(right, key), [...path, Array.isArray(left) ? Number(key) : key]);
  }
}

/** Add, replace or remove one member. Returns what was there. Assignment would take `__proto__` for the prototype. */
function edit(parent, key, op, value) {
  if (Array.isArray(parent)) return parent.splice(key, op === "add" ? 0 : 1, ...(op === "remove" ? [] : [value]))[0];
  const old = own(parent, key);
  if (op === "remove") delete parent[key];
  else Object.defineProperty(parent, key, { value, writable: true, enumerable: true, configurable: true });
  return old;
}

const stepsOf = (pointer) => pointer.split("/").slice(1).map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));

/** Apply one RFC 6902 operation to `root.state`. Returns what it takes to show it and to undo it. */
function applyOperation(root, { op, path: pointer, value }) {
  const path = [];
  let parent = root, key = "state";
  for (const step of stepsOf(pointer)) {
    parent = own(parent, key);
    if (!isContainer(parent)) throw new Error(`The state has nothing at ${pointer}.`);
    key = !Array.isArray(parent) ? step : step === "-" ? parent.length : Number(step);
    path.push(key);
  }
  return { path, parent, key, value, old: edit(parent, key, op, value) };
}

/** Consecutive changes and one state, which is edited in place: a step costs as much as its patch, not its state. */
class Replay {
  constructor(seq, state, changes = []) {
    this.base = this.at = seq;
    this.state = state;
    this.changes = changes;
  }

  get end() {
    return this.base + this.changes.length;
  }

  change(seq) {
    return this.changes[seq - this.base - 1];
  }

  /** Whether it has both the state at `seq` and the change that led there. */
  covers(seq) {
    return seq === 0 ? this.base === 0 : this.base < seq && seq <= this.end;
  }

  seek(seq) {
    while (this.at < seq) {
      const change = this.change(++this.at);
      change.edits = change.patch.map((operation) => applyOperation(this, operation));
    }
    while (this.at > seq) {
      for (const { parent, key, value, old } of this.change(this.at--).edits.toReversed()) {
        edit(parent, key, old === undefined ? "remove" : value === undefined ? "add" : "replace", old);
      }
    }
  }

  forgetUpTo(seq) {
    this.seek(Math.max(this.at, seq));
    this.changes.splice(0, seq - this.base);
    this.base = seq;
  }
}
