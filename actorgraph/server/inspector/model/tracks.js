// Records of turns, arranged for drawing: a track for each node, and in it a lane for each turn that overlaps another.

/** A record's attempts, each with `status`, `start` and `end`. One that was broken has no known end. */
function attemptsOf(record, now) {
  const retried = record.failures.filter(({ wait }) => wait !== null), last = retried.at(-1);
  const attempts = retried.map(({ start, duration }, index) => ({ record, index, status: "retried", start, end: start + duration }));
  const begun = last ? last.start + last.duration + last.wait : record.start;
  const end = record.status === "running" ? Math.max(now, begun) : record.duration === null ? begun : record.start + record.duration;
  attempts.push({ record, index: retried.length, status: record.status, start: Math.min(begun, end), end });
  return attempts;
}

class Track {
  attempts = [];
  /** By id, each turn's `start`, `end`, `lane`, last `status` and number of `attempts`, over all its records. */
  turns = new Map();
  lanes = 0;

  constructor(label) {
    this.label = label;
  }

  add(attempt) {
    const id = attempt.record.turn;
    if (!this.turns.has(id)) this.turns.set(id, { start: attempt.start, end: attempt.end, attempts: 0 });
    const turn = (attempt.turn = this.turns.get(id));
    Object.assign(turn, { end: Math.max(turn.end, attempt.end), status: attempt.status, attempts: turn.attempts + 1 });
    attempt.track = this;
    this.attempts.push(attempt);
  }

  /** Call it when all attempts are added, in the order of their starts. */
  arrange() {
    const turns = [...this.turns.values()], byEnd = turns.toSorted((a, b) => a.end - b.end), free = [];
    let ended = 0;
    for (const turn of turns) {
      while (byEnd[ended].lane !== undefined && byEnd[ended].end <= turn.start) free.push(byEnd[ended++].lane);
      turn.lane = free.pop() ?? this.lanes++;
    }
    const count = (status) => sum(turns.map((turn) => turn.status === status));
    Object.assign(this, { running: count("running"), failed: count("failed"), status: this.attempts.at(-1).status });
  }
}

/** `attempts` in the order of their starts, and `tracks` by `nodeKey`. Records with no time are left out. */
function arrange(records, now) {
  const attempts = records.filter(({ start }) => start !== null).flatMap((record) => attemptsOf(record, now));
  const tracks = new Map(), lastSeen = new Map();
  attempts.sort((a, b) => a.start - b.start);
  for (const { record, end } of attempts) lastSeen.set(record.run_id, Math.max(end, lastSeen.get(record.run_id) ?? 0));
  for (const attempt of attempts) {
    const { record } = attempt, key = (record.key ??= nodeKey(record.path, record.node));
    // A broken attempt lasted at least as long as its run was last heard from.
    if (attempt.status === "broken") attempt.end = lastSeen.get(record.run_id);
    if (!tracks.has(key)) tracks.set(key, new Track(nodeLabel(record)));
    tracks.get(key).add(attempt);
  }
  for (const track of tracks.values()) track.arrange();
  return { attempts, tracks };
}

/** The `id`, `start` and whether it `failed`, of each run that these records belong to. */
function runsOf(records) {
  const runs = new Map();
  for (const { run_id: id, start, status, path } of records) {
    if (id === null || start === null) continue;
    if (!runs.has(id)) runs.set(id, { id, start, failed: false });
    runs.get(id).failed ||= status === "failed" && !path.length;
  }
  return [...runs.values()];
}
