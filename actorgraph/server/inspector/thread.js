// One thread as the page knows it, kept up to date from its stream.

const LIVE_CHANGES = 500;
const PAST_REACH = 50;

class Thread {
  connection = "connecting";
  problem = null;
  aborter = new AbortController();

  constructor(graph, id, changed) {
    Object.assign(this, { graph, id, changed });
    this.forget();
    this.follow();
  }

  get url() {
    return `${graphUrl(this.graph)}/threads/${segment(this.id)}`;
  }

  get seq() {
    return this.live?.end ?? 0;
  }

  /** The change that the user looks at. */
  get cursor() {
    return this.pinned ?? this.seq;
  }

  forget() {
    Object.assign(this, { live: null, past: null, pinned: null, pastProblem: null, status: null, error: null });
    Object.assign(this, { questions: new Map(), inHand: new Set(), turns: new Turns(), before: 0, unseen: 0 });
  }

  close() {
    this.aborter.abort();
  }

  async follow() {
    const { signal } = this.aborter;
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        const reply = await this.connect(signal);
        Object.assign(this, { connection: "live", problem: null });
        this.changed();
        for await (const events of eventsOf(reply)) {
          for (const event of events) this.take(event);
          if (events.length && !this.problem) failures = 0;
          this.changed();
        }
      } catch (error) {
        if (error instanceof Refusal && error.code !== "unreachable") this.problem = error.message;
      }
      this.connection = "reconnecting";
      this.turns.lose();
      this.changed();
      await sleep(Math.min(200 * 2 ** failures, 3000));
    }
  }

  async connect(signal) {
    // The stream of a thread that has gone just waits, and would leave the old state on show.
    if (this.live) {
      await request(`${this.url}/history?since=${this.seq}&limit=1`, { signal }).catch((error) => {
        if (error.code === "thread_not_found") this.forget();
      });
    }
    return request(`${this.url}/events${this.live ? `?since=${this.seq}` : ""}`, { signal });
  }

  take(event) {
    switch (event.type) {
      case "snapshot": return this.takeSnapshot(event);
      case "change": return this.takeChange(event);
      case "status": return this.takeStatus(event);
      case "run_started": return this.runStarted(event);
      case "run_finished": return this.runFinished(event);
      case "turn_started": return this.turns.turnStarted(event);
      case "turn_finished": return this.turnFinished(event);
      case "emitted": return this.turns.emitted(event);
      case "question": return this.questions.set(event.question.id, event.question);
      case "gap": return this.turns.lose({ surely: true });
      case "deleted": return this.forget();
      case "error": return (this.problem = event.message);
    }
  }

  takeSnapshot(event) {
    if (event.reset) this.forget();
    if (!this.live) this.before = event.seq;
    Object.assign(this, { live: new Replay(event.seq, event.state), past: null, pastProblem: null });
    this.takeStatus(event);
  }

  takeChange(change) {
    if (change.seq !== this.seq + 1) throw new Error("A change is missing.");
    this.live.changes.push(change);
    if (this.live.changes.length > 2 * LIVE_CHANGES) this.live.forgetUpTo(this.seq - LIVE_CHANGES);
    if (!this.turns.committed(change) && change.turn === null && change.node !== "__start__") this.unseen++;
    this.inHand.delete(nodeKey([], change.node));
  }

  takeStatus({ status, error, next, interrupts }) {
    Object.assign(this, { status, error, questions: new Map(interrupts.map((question) => [question.id, question])) });
    // Where the turns' own events are lacking, the journal still says which nodes have work.
    const isBlind = status === "running" && (!this.turns.sawStart || this.turns.hasGap || this.turns.ended);
    this.inHand = new Set(isBlind ? next.map((node) => nodeKey([], node)) : []);
  }

  runStarted(event) {
    if (["done", "cancelled"].includes(this.turns.ended)) Object.assign(this, { turns: new Turns(), before: 0, unseen: 0 });
    this.turns.runStarted(event);
    this.inHand.clear();
    Object.assign(this, { status: "running", error: null });
  }

  runFinished(event) {
    this.turns.runFinished(event);
    this.inHand.clear();
    if (["done", "cancelled"].includes(event.status)) this.questions.clear();
    Object.assign(this, { status: event.status, error: event.error });
  }

  turnFinished(event) {
    this.turns.turnFinished(event);
    this.inHand.delete(nodeKey(event.path, event.node));
  }

  pin(seq) {
    this.pinned = seq === null || seq >= this.seq ? null : Math.max(0, seq);
    this.pastProblem = null;
    this.changed();
  }

  change(seq) {
    return this.live?.change(seq) ?? this.past?.change(seq);
  }

  /** The replay that stands at the cursor, or null. What is lacking is fetched, and `changed` is then called. */
  view() {
    if (!this.live) return null;
    const { cursor } = this, replays = [this.live, this.past];
    const whole = replays.find((replay) => replay?.covers(cursor));
    if (!whole && !this.isLoading && this.pastProblem?.seq !== cursor) this.loadPast(cursor);
    const replay = whole ?? replays.find((replay) => replay?.base === cursor);
    replay?.seek(cursor);
    return replay ?? null;
  }

  async loadPast(seq) {
    const { live } = this, { signal } = this.aborter;
    this.isLoading = true;
    let past = this.past, message = "This change was pruned from the history.";
    try {
      const query = `since=${Math.max(0, seq - PAST_REACH)}&limit=${2 * PAST_REACH}`;
      const { changes } = await getJson(`${this.url}/history?${query}`, signal);
      const base = changes.length ? changes[0].seq - 1 : seq;
      if (base <= seq) past = new Replay(base, (await getJson(`${this.url}?at=${base}`, signal)).state, changes);
    } catch (error) {
      message = error.message;
    }
    this.isLoading = false;
    if (live === this.live) Object.assign(this, { past, pastProblem: past?.covers(seq) ? null : { seq, message } });
    this.changed();
  }

  /** `body` is JSON text. Waits a moment for the stream, as turns that begin before it opens are never seen. */
  async post(action, body = "{}") {
    for (let tries = 0; this.connection === "connecting" && tries < 100; tries++) await sleep(20);
    await request(`${this.url}/${action}`, { body });
  }
}
