// What the page has seen of a run's turns. The server stores none of this.

const MAX_ATTEMPTS = 50_000;
const MAX_OUTPUTS = 20_000;
const MAX_OUTPUT_LENGTH = 20_000;
const FLOWING_KINDS = ["token", "thinking"];

const nodeKey = (path, node) => JSON.stringify([...path, node]);
const turnKey = (event) => JSON.stringify([event.path, event.turn]);
const nodeLabel = ({ path = [], node }) => (node === "__start__" ? "input" : [...path, node].join(" › "));

/** One node's attempts. Those that overlap in time are in different lanes. */
class Track {
  attempts = [];
  freeLanes = [];
  lanes = 0;
  running = 0;
  turns = 0;
  failed = 0;
  status = null;

  constructor(label) {
    this.label = label;
  }

  open(attempt) {
    attempt.lane = this.freeLanes.pop() ?? this.lanes++;
    this.running++;
    this.attempts.push(attempt);
  }

  close(attempt, status, end) {
    if (attempt.status === "running") {
      this.running--;
      this.freeLanes.push(attempt.lane);
    }
    if (status === "failed") this.failed++;
    this.status = status;
    Object.assign(attempt, { status, end });
  }
}

/** Times are seconds of work: the clock stands still between a pause or a failure and its resume. */
class Turns {
  tracks = new Map();
  latest = new Map();
  outputs = new Map();
  breaks = [];
  size = 0;
  start = 0;
  end = 0;
  origin = null;
  ended = null;
  hasGap = false;
  sawStart = false;
  hasDropped = false;

  get isRunning() {
    return [...this.tracks.values()].some((track) => track.running);
  }

  get now() {
    return this.end + (this.isRunning ? (performance.now() - this.heardAt) / 1000 : 0);
  }

  clock(event) {
    this.origin ??= event.time;
    this.heardAt = performance.now();
    return (this.end = Math.max(this.end, event.time - this.origin));
  }

  runStarted(event) {
    if (this.origin !== null) {
      const seconds = Math.max(0, event.time - this.origin - this.end);
      this.breaks = [...this.breaks.slice(-99), { at: this.end, seconds }];
      this.origin += seconds;
    }
    for (const track of this.tracks.values()) track.failed = 0;
    this.ended = null;
    this.sawStart = true;
  }

  runFinished(event) {
    this.closeAll("unknown");
    this.ended = event.status;
  }

  /** Events may have been missed, so nothing is known of the attempts that were open. */
  lose({ surely = false } = {}) {
    this.hasGap ||= surely || this.isRunning;
    this.closeAll("unknown");
  }

  closeAll(status) {
    const now = (this.end = this.now);
    for (const attempt of this.latest.values()) if (attempt.status === "running") attempt.track.close(attempt, status, now);
  }

  turnStarted(event) {
    const now = this.clock(event), before = this.latest.get(turnKey(event));
    if (before?.status === "running") {
      before.track.close(before, "retried", now);
      before.error = event.error;
    }
    // What an earlier attempt emitted is stale.
    this.outputs.delete(turnKey(event));
    const { track } = this.open(event, now);
    if (!before) track.turns++;
  }

  turnFinished(event) {
    const now = this.clock(event);
    let attempt = this.latest.get(turnKey(event));
    if (!["running", "unknown"].includes(attempt?.status)) {
      // It began unseen, so no lane is known to have been free all that time.
      const isNew = !attempt;
      this.trackOf(event).freeLanes.length = 0;
      attempt = this.open(event, now - event.duration);
      this.start = Math.min(this.start, attempt.start);
      if (isNew) attempt.track.turns++;
    }
    attempt.track.close(attempt, event.status, now);
    Object.assign(attempt, { error: event.error, duration: event.duration });
  }

  trackOf(event) {
    const key = nodeKey(event.path, event.node);
    if (!this.tracks.has(key)) this.tracks.set(key, new Track(nodeLabel(event)));
    return this.tracks.get(key);
  }

  open(event, start) {
    if (this.size >= MAX_ATTEMPTS && this.size % 10_000 === 0) this.dropOldest();
    const attempt = { track: this.trackOf(event), turn: turnKey(event), number: event.attempt, start, status: "running" };
    attempt.track.open(attempt);
    this.latest.set(attempt.turn, attempt);
    this.size++;
    return attempt;
  }

  dropOldest() {
    const tracks = [...this.tracks.values()];
    const starts = Float64Array.from(tracks.flatMap((track) => track.attempts), (attempt) => attempt.start).sort();
    const cut = starts[starts.length >> 1];
    const stays = (attempt) => attempt.status === "running" || attempt.end >= cut;
    for (const track of tracks) track.attempts = track.attempts.filter(stays);
    for (const [key, attempt] of this.latest) if (!stays(attempt)) this.latest.delete(key);
    this.size = sum(tracks.map((track) => track.attempts.length));
    this.start = cut;
    this.hasDropped = true;
  }

  /** Tie a change to its turn. Returns whether that turn was seen. */
  committed(change) {
    const attempt = this.latest.get(turnKey(change));
    if (attempt) attempt.seq = change.seq;
    return Boolean(attempt);
  }

  emitted({ kind, data, ...event }) {
    const turn = turnKey(event), isText = typeof data === "string";
    if (!this.outputs.has(turn)) this.outputs.set(turn, { label: nodeLabel(event), texts: new Map() });
    if (this.outputs.size > MAX_OUTPUTS) this.outputs = new Map([...this.outputs].slice(-MAX_OUTPUTS / 2));
    const { texts } = this.outputs.get(turn);
    let text = texts.get(kind) ?? "";
    if (text && !(isText && FLOWING_KINDS.includes(kind))) text += "\n";
    text += isText ? data : jsonText(data, 2000);
    texts.set(kind, text.length > 2 * MAX_OUTPUT_LENGTH ? `…${text.slice(-MAX_OUTPUT_LENGTH)}` : text);
  }
}
