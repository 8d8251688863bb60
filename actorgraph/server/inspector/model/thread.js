// One thread as the page knows it, kept up to date from its stream.

const UNFINISHED = ["paused", "failed", "stopped"];

const nodeKey = (path, node) => JSON.stringify([...path, node]);

class Thread {
  connection = "connecting";
  problem = null;
  aborter = new AbortController();
  details = new Throttle(() => this.loadDetails());

  /** Throws a `Refusal` for an id that no URL can hold. */
  constructor(graph, id, changed) {
    Object.assign(this, { graph, id, changed, url: threadUrl(graph, id) });
    this.forget();
    this.follow();
  }

  /** `changes` is null until the thread exists, and `value` undefined until it is known. */
  forget() {
    Object.assign(this, { changes: null, status: null, error: null, value: undefined, waits: [], subgraphs: [] });
    Object.assign(this, { questions: new Map(), pending: new Set(), live: new LiveTurns(), outputs: new Outputs() });
    this.records = new Records(this.url, this.aborter.signal, () => {
      this.live.giveWayTo(this.records);
      this.changed();
    });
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
        if (error instanceof Refusal && error.code !== "unreachable") this.problem = error;
      }
      this.connection = this.problem?.code === "forbidden" ? "refused" : "reconnecting";
      this.live.lose();
      this.changed();
      await sleep(Math.min(200 * 2 ** failures, 3000));
    }
  }

  async connect(signal) {
    // The stream of a thread that has gone just waits, and would leave the old state on show.
    if (this.changes) {
      await request(`${this.url}/history?since=${this.changes.seq}&limit=1`, { signal }).catch((error) => {
        if (error.code === "thread_not_found") this.forget();
      });
    }
    return request(`${this.url}/events${this.changes ? `?since=${this.changes.seq}` : ""}`, { signal });
  }

  take(event) {
    switch (event.type) {
      case "snapshot": return this.takeSnapshot(event);
      case "change": return this.takeChange(event);
      case "status": return this.takeStatus(event);
      case "run_started": return this.runStarted(event);
      case "run_finished": return this.runFinished(event);
      case "turn_started": return this.turnStarted(event);
      case "turn_finished": return this.turnFinished(event);
      case "subgraph_change": return this.details.request();
      case "emitted": return this.emitted(event);
      case "question": return this.questions.set(event.question.id, event.question);
      case "gap": return this.takeGap();
      case "deleted": return this.forget();
      case "error": return (this.problem = new Refusal(event));
    }
  }

  takeSnapshot(event) {
    if (event.reset) this.forget();
    const pinned = this.changes?.pinned ?? null;
    clock.set(event.time);
    this.changes = new Changes(this.url, this.aborter.signal, this.changed, event);
    this.changes.pin(pinned);
    this.setStatus(event);
    Object.assign(this, { value: event.value, subgraphs: event.subgraphs });
  }

  takeChange(change) {
    this.changes.add(change);
    this.pending.delete(nodeKey([], change.node));
    this.records.refresh();
  }

  takeStatus(event) {
    this.setStatus(event);
    this.details.request({ now: true });
  }

  setStatus({ status, error, next, interrupts, waits }) {
    Object.assign(this, { status, error, waits, questions: new Map(interrupts.map((question) => [question.id, question])) });
    // Where the turns' own events are lacking, the store still says which nodes have work.
    const isBlind = status === "stopped" || (status === "running" && !this.live.run);
    this.pending = new Set(isBlind ? next.map((node) => nodeKey([], node)) : []);
    if (status !== "running") this.live.forget((turn) => turn.status === "unknown");
    this.records.refresh({ now: true });
  }

  runStarted(event) {
    if (!UNFINISHED.includes(this.status) && this.status !== "running") this.outputs = new Outputs();
    this.live.runStarted(event.run_id);
    this.pending.clear();
    Object.assign(this, { status: "running", error: null, value: undefined });
    this.records.refresh({ now: true });
  }

  runFinished({ status, error }) {
    this.live.lose();
    this.live.forget((turn) => turn.status === "unknown");
    this.pending.clear();
    if (!UNFINISHED.includes(status)) Object.assign(this, { questions: new Map(), waits: [], subgraphs: [] });
    Object.assign(this, { status, error });
    this.records.refresh({ now: true });
    this.details.request({ now: true });
  }

  turnStarted(event) {
    this.live.started(event);
    this.outputs.restart(event.turn);
    // Its wait may have ended, or somebody else may have answered its question.
    if ([...this.waits, ...this.questions.values()].some(({ node }) => node === event.node)) this.details.request();
  }

  turnFinished(event) {
    this.live.finished(event);
    this.pending.delete(nodeKey(event.path, event.node));
    this.records.refresh();
    if (event.status === "paused") this.details.request();
  }

  emitted(event) {
    this.live.heard(event.turn);
    this.outputs.add(event);
  }

  takeGap() {
    this.live.lose();
    this.outputs.hasGap = true;
    this.records.refresh();
  }

  /** What the stream tells only in a snapshot, or only once a run has ended. A failure here shows in the stream too. */
  async loadDetails() {
    const { changes } = this, asked = [...this.questions.keys()];
    const now = await getJson(this.url, this.aborter.signal).catch(() => null);
    if (!now || changes !== this.changes) return;
    Object.assign(this, { waits: now.waits, subgraphs: now.subgraphs, value: now.status === "done" ? now.value : undefined });
    const open = new Set(now.interrupts.map(({ id }) => id));
    for (const id of asked) if (!open.has(id)) this.questions.delete(id);
    this.changed();
  }

  answered(id) {
    this.questions.delete(id);
    this.changed();
  }

  /** `body` is JSON text. Waits a moment for the stream, or it would miss what the first turns emit. */
  async post(action, body = "{}") {
    for (let tries = 0; this.connection === "connecting" && tries < 100; tries++) await sleep(20);
    await request(`${this.url}/${action}`, { body });
  }
}
