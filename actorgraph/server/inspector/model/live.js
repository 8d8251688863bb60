// What only the stream tells: the turns that are not stored yet, and what turns emit.

const MAX_OUTPUTS = 20_000, MAX_OUTPUT_LENGTH = 20_000;
const SLACK_SECONDS = 0.02; // A turn's record and its events read the clock at slightly different moments.
const FLOWING_KINDS = ["token", "thinking"];

/** Each turn has the shape of a stored record, so that both are drawn alike. "unknown" ones were cut off from view. */
class LiveTurns {
  turns = new Map();
  run = null;
  version = 0;

  get isRunning() {
    for (const { status } of this.turns.values()) if (status === "running") return true;
    return false;
  }

  started(event) {
    const before = this.turns.get(event.turn), turn = event.attempt > 1 && before ? before : this.open(event, event.time);
    if (turn === before && turn.attempts < event.attempt) {
      const last = turn.failures.at(-1), start = last ? last.start + last.duration : turn.start;
      turn.failures.push({ start, duration: event.time - start, wait: 0, error: { message: event.error } });
    }
    this.update(turn, { status: "running", attempts: event.attempt, duration: null });
  }

  finished(event) {
    const before = this.turns.get(event.turn);
    const turn = ["running", "unknown"].includes(before?.status) ? before : this.open(event, event.time - event.duration);
    this.update(turn, { status: event.status, duration: event.duration, error: event.error && { message: event.error } });
  }

  /** A turn that emits is running, whatever the page had missed. */
  heard(id) {
    if (this.turns.get(id)?.status === "unknown") this.update(this.turns.get(id), { status: "running", duration: null });
  }

  open({ turn, node, path, attempt }, start) {
    this.turns.set(turn, { turn, node, path, start, attempts: attempt, run_id: this.run, failures: [], error: null, seq: null });
    return this.turns.get(turn);
  }

  update(turn, facts) {
    Object.assign(turn, facts);
    this.version++;
  }

  runStarted(id) {
    this.run = id;
  }

  /** Events may have been missed, so nothing is known of the turns that were running. */
  lose() {
    this.run = null;
    for (const turn of this.turns.values()) {
      if (turn.status === "running") this.update(turn, { status: "unknown", duration: Math.max(0, clock.now - turn.start) });
    }
  }

  /** Drop the turns that `records` now has. A fleet's stream has another id for the run, so the rest take the stored one. */
  giveWayTo({ lastOf }) {
    const storedIds = new Map();
    this.forget((turn) => {
      const stored = lastOf.get(turn.turn), isStored = supersedes(stored, turn);
      if (isStored && turn.run_id !== null && isSameStart(stored, turn)) storedIds.set(turn.run_id, stored.run_id);
      return isStored;
    });
    for (const turn of this.turns.values()) turn.run_id = storedIds.get(turn.run_id) ?? turn.run_id;
    this.run = storedIds.get(this.run) ?? this.run;
  }

  forget(isNeedless) {
    for (const [id, turn] of this.turns) if (isNeedless(turn)) this.version += this.turns.delete(id);
  }
}

/** Whether a live turn began during this record of it, and not in a later run. Both times are the worker's. */
const isSameStart = (stored, live) =>
  stored.start !== null && stored.start - SLACK_SECONDS <= live.start && live.start <= stored.start + stored.duration + SLACK_SECONDS;

/** Whether the stored record, which is the last one of its turn, says all that the live one does. */
function supersedes(stored, live) {
  if (!stored || live.status === "running") return false;
  const isSameRun = stored.run_id === live.run_id || isSameStart(stored, live);
  if (live.status === "unknown") return isSameRun || stored.status === "broken" || stored.start > live.start;
  return stored.status === live.status && (isSameRun || live.run_id === null);
}

class Outputs {
  byTurn = new Map();
  hasGap = false;

  /** What an earlier attempt emitted is stale. */
  restart(turn) {
    this.byTurn.delete(turn);
  }

  add({ kind, data, ...event }) {
    const isText = typeof data === "string";
    if (!this.byTurn.has(event.turn)) this.byTurn.set(event.turn, { label: nodeLabel(event), texts: new Map() });
    if (this.byTurn.size > MAX_OUTPUTS) this.byTurn = new Map([...this.byTurn].slice(-MAX_OUTPUTS / 2));
    const { texts } = this.byTurn.get(event.turn);
    let text = texts.get(kind) ?? "";
    if (text && !(isText && FLOWING_KINDS.includes(kind))) text += "\n";
    text += isText ? data : jsonText(data, 2000);
    texts.set(kind, text.length > 2 * MAX_OUTPUT_LENGTH ? `…${text.slice(-MAX_OUTPUT_LENGTH)}` : text);
  }
}
