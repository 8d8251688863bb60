// A thread's changes, and the one among them that the user looks at.

const LIVE_CHANGES = 500, PAST_REACH = 50;

/** It holds the latest changes from the stream, and a few around the cursor that it fetches. */
class Changes {
  past = null;
  pinned = null;
  problem = null;

  constructor(url, signal, changed, { seq, state }) {
    Object.assign(this, { url, signal, changed, latest: new Replay(seq, state) });
  }

  get seq() {
    return this.latest.end;
  }

  get cursor() {
    return this.pinned ?? this.seq;
  }

  add(change) {
    if (change.seq !== this.seq + 1) throw new Error("A change is missing.");
    this.latest.changes.push(change);
    if (this.latest.changes.length > 2 * LIVE_CHANGES) this.latest.forgetUpTo(this.seq - LIVE_CHANGES);
  }

  /** With null, or at the end, the cursor follows the run. */
  pin(seq) {
    this.pinned = seq === null || seq >= this.seq ? null : Math.max(0, seq);
    this.problem = null;
    this.changed();
  }

  get(seq) {
    return this.latest.change(seq) ?? this.past?.change(seq);
  }

  /** The replay that stands at the cursor, or null. What is lacking is fetched, and `changed` is then called. */
  view() {
    const { cursor } = this, replays = [this.latest, this.past];
    const whole = replays.find((replay) => replay?.covers(cursor));
    if (!whole && !this.isLoading && this.problem?.seq !== cursor) this.loadPast(cursor);
    const replay = whole ?? replays.find((replay) => replay?.base === cursor);
    replay?.seek(cursor);
    return replay ?? null;
  }

  async loadPast(seq) {
    this.isLoading = true;
    let message = "This change was pruned from the history.";
    try {
      const query = `since=${Math.max(0, seq - PAST_REACH)}&limit=${2 * PAST_REACH}&state=true`;
      const { changes, state } = await getJson(`${this.url}/history?${query}`, this.signal);
      if (changes[0]?.seq - 1 <= seq) this.past = new Replay(changes[0].seq - 1, state, changes);
    } catch (error) {
      message = explain(error, "see this change");
    }
    Object.assign(this, { isLoading: false, problem: this.past?.covers(seq) ? null : { seq, message } });
    this.changed();
  }
}
