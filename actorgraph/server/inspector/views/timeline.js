// The timeline of a thread's turns: which runs it shows, and which attempt is chosen.

const LISTED_RUNS = 200;

class TimelineView {
  constructor(changed, forkAt) {
    this.changed = changed;
    this.detail = new TurnView($("turn"), changed, forkAt);
    delegate($("timeline"), "click", "bar", (index) => this.choose(this.bars[index]));
    delegate($("timeline"), "keydown", "track", (key, event) => this.move(this.tracks.get(key), event));
    delegate($("notes"), "click", "more", () => this.thread.records.wantMore());
    $("runs").onchange = changed;
  }

  choose(attempt) {
    const { seq, path } = attempt?.record ?? {};
    this.chosen = attempt;
    if (seq && !path.length) this.thread.changes.pin(seq);
    this.changed();
  }

  move({ attempts }, event) {
    const at = attempts.indexOf(this.chosen);
    const to = own({ ArrowLeft: at - 1, ArrowRight: at + 1, Enter: at, Home: 0, End: Infinity }, event.key);
    if (event.key === "Escape") this.choose(null);
    if (to === undefined) return;
    event.preventDefault();
    this.choose(attempts[clamp(to, 0, attempts.length - 1)]);
  }

  /** It leaves the `tracks` that it drew, for the picture of the graph. */
  render(thread) {
    if (thread.records !== this.records) {
      this.chosen = null;
      $("runs").value = "";
    }
    Object.assign(this, { thread, records: thread.records });
    const pixels = $("timeline").querySelector(".axis")?.clientWidth || 500, { live, records } = thread;
    const sources = [records.all, live, live.version, live.isRunning && clock.now, $("runs").value];
    if (!isSame(sources, this.sources)) this.rearrange(thread);
    if (!isSame([this.tracks, this.chosen, pixels], this.drawn)) this.draw(pixels);
    Object.assign(this, { sources, drawn: [this.tracks, this.chosen, pixels] });
    if (this.tracks.size && $("timeline").querySelector(".axis").clientWidth !== pixels) this.changed();
    show($("notes"), notesOn(thread));
    this.detail.render(thread, this.chosen);
  }

  rearrange({ records, live }) {
    const all = [...records.all, ...live.turns.values()], runs = runsOf(all), run = $("runs").value;
    const option = ({ id, start, failed }) => html("option", { value: id }, `Run of ${moment(start)}${failed ? ", failed" : ""}`);
    show($("runs"), html("option", { value: "" }, `All ${numeral(runs.length)} runs`), runs.slice(-LISTED_RUNS).map(option));
    Object.assign($("runs"), { value: run, hidden: runs.length < 2 });
    Object.assign(this, arrange(run ? all.filter((record) => record.run_id === run) : all, clock.now));
    // Attempts are made anew each time, and a live one gives way to its stored record.
    const { chosen } = this, distance = ({ start }) => Math.abs(start - chosen.start);
    this.chosen = chosen && this.attempts.filter(({ record }) => record.turn === chosen.record.turn).sort((a, b) => distance(a) - distance(b))[0];
  }

  draw(pixels) {
    const axis = this.attempts.length > 0 && new Axis(this.attempts, pixels), tracks = [...this.tracks];
    const turns = sum(tracks.map(([, track]) => track.turns.size));
    this.bars = [];
    show($("timeline"), axis && [scaleRow(axis), tracks.map(([key, track]) => trackRow(key, track, axis, this.chosen, (attempt) => this.bars.push(attempt) - 1))]);
    show($("turn-count"), axis && `${counted(turns, "turn")} in ${duration(axis.seconds)}`);
    const statuses = new Set(this.attempts.map(({ status }) => status));
    show($("legend"), [...statuses].sort().map((status) => html("span", { class: `key ${status}` }, html("i"), status)));
  }
}

function notesOn({ status, problem, records }) {
  const isUntimed = records.all[0]?.start === null;
  return [
    status === null && !problem && note("Start a run to see its turns here."),
    status !== null && status !== "running" && records.isLoaded && !records.all.length && note("No turns are stored. They may have been pruned."),
    records.problem && records.problem.code !== "unreachable" && note(explain(records.problem, "see the stored turns")),
    isUntimed && note("The earliest turns were stored without their times, so they are not drawn. History has their changes."),
    records.hasEarlier && (records.isComplete
      ? note("These are the latest turns. ", html("button", { class: "small", "data-more": "" }, "Show earlier turns"))
      : note("Loading earlier turns…")),
  ];
}
