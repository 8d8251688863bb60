// The turns that a thread has stored. The newest come first, so that a long thread opens as quickly as a short one.

const FIRST_TURNS = 200, TURNS_PAGE = 1000, TURNS_AT_ONCE = 20_000;

class Records {
  /** In the order in which the turns ended. The list is replaced when it changes, and never edited. */
  all = [];
  /** Each turn's last record, by its id. A turn has one for each time that it started. */
  lastOf = new Map();
  isLoaded = false;
  hasEarlier = false;
  problem = null;
  room = TURNS_AT_ONCE;

  constructor(url, signal, changed) {
    Object.assign(this, { url, signal, changed });
    this.newer = new Throttle(() => this.guarded(() => this.loadNewer()));
    this.earlier = new Throttle(() => this.guarded(() => this.loadEarlier()));
  }

  get isComplete() {
    return this.isLoaded && (!this.hasEarlier || this.all.length >= this.room);
  }

  /** Call it when more turns may have been stored. */
  refresh(options) {
    this.newer.request(options);
  }

  wantMore() {
    this.room = this.all.length + TURNS_AT_ONCE;
    this.earlier.request();
  }

  page(query) {
    return getJson(`${this.url}/turns?${new URLSearchParams(query)}`, this.signal);
  }

  async guarded(load) {
    this.problem = await load().then(() => null, (error) => error);
    this.changed();
  }

  async loadNewer() {
    if (!this.isLoaded) {
      this.takeEarlier(await this.page({ order: "newest", limit: FIRST_TURNS }));
      this.isLoaded = true;
    } else {
      for (let more = true; more; ) {
        const { turns, next } = await this.page({ since: this.all.at(-1)?.number ?? 0, limit: TURNS_PAGE });
        this.takeNewer(turns);
        more = next !== null;
      }
    }
    if (!this.isComplete) this.earlier.request();
  }

  async loadEarlier() {
    while (!this.isComplete) {
      // Let the page draw what it has before the server is kept busy with the rest.
      this.changed();
      await sleep(100);
      const before = this.all[0].number, page = await this.page({ order: "newest", before, limit: TURNS_PAGE });
      if (before === this.all[0].number) this.takeEarlier(page);
    }
  }

  takeNewer(turns) {
    if (turns.length) this.all = this.all.concat(turns);
    for (const record of turns) this.lastOf.set(record.turn, record);
    if (this.all.length > 2 * this.room) {
      Object.assign(this, { all: this.all.slice(-this.room), hasEarlier: true });
      this.lastOf = new Map(this.all.map((record) => [record.turn, record]));
    }
  }

  takeEarlier({ turns, next }) {
    for (const record of turns) if (!this.lastOf.has(record.turn)) this.lastOf.set(record.turn, record);
    Object.assign(this, { all: turns.reverse().concat(this.all), hasEarlier: next !== null });
  }

  /** The record again, with the frames of its errors, which a server may keep from some people. */
  async withFrames({ number }) {
    return (await this.page({ since: number - 1, limit: 1, frames: true })).turns[0];
  }

  /** The records of the turns inside a subgraph's turn. */
  inside({ turn }) {
    return this.all.filter((record) => record.turn.startsWith(`${turn}.`));
  }

  /** The record of the outermost turn, during which this one ran. Undefined until that has ended. */
  outermost(record) {
    return record.path.length ? this.all.find((other) => !other.path.length && isWithin(record, other)) : record;
  }

  /** The turn that failed the last run: the innermost, as each turn around it failed too. */
  get culprit() {
    const run = this.all.at(-1)?.run_id, failed = this.all.filter((record) => record.run_id === run && record.status === "failed");
    const outermost = failed.find((record) => !record.path.length);
    const isCause = (record) => isWithin(record, outermost) && outermost.error.message.includes(record.error.message.slice(0, 200));
    return outermost && failed.filter(isCause).reduce((deepest, record) => (record.path.length >= deepest.path.length ? record : deepest), outermost);
  }
}

/** The id of a subgraph's turn begins with that of the turn around it. Under `ctx.run` it begins with a minus sign. */
const isUnderCtxRun = ({ turn }) => turn.startsWith("-");

/** Whether a turn ran inside this record of an outermost turn. */
function isWithin(inner, outer) {
  if (inner.run_id !== outer.run_id || inner.number > outer.number) return false;
  return isUnderCtxRun(inner) ? inner.path[0] === outer.node && inner.start >= outer.start : inner.turn.startsWith(`${outer.turn}.`);
}
