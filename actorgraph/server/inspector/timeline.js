// The timeline of turns, and what they emit.

const MAX_LANES = 24, MIN_BAR = 3, SHOWN_OUTPUTS = 40;
// Where bars are merged, these are drawn last, so that one failure among thousands shows.
const ON_TOP = ["retried", "paused", "failed"];

class TimelineView {
  selected = null;

  constructor(element, changed) {
    Object.assign(this, { element, changed });
    delegate(element, "click", "bar", (index) => this.select(this.bars[index]));
    delegate(element, "keydown", "track", (key, event) => this.move(this.thread.turns.tracks.get(key), event));
  }

  select(attempt) {
    this.selected = attempt;
    if (attempt.seq) this.thread.pin(attempt.seq);
    this.changed();
  }

  move({ attempts }, event) {
    const at = attempts.indexOf(this.selected);
    const to = own({ ArrowLeft: at - 1, ArrowRight: at + 1, Enter: at, Home: 0, End: Infinity }, event.key);
    if (to === undefined || !attempts.length) return;
    event.preventDefault();
    this.select(attempts[clamp(to, 0, attempts.length - 1)]);
  }

  render(thread) {
    const { turns } = thread, tracks = [...turns.tracks];
    if (turns !== this.turns) this.selected = null;
    Object.assign(this, { thread, turns, bars: [] });
    const pixels = this.element.querySelector(".axis")?.clientWidth || 500;
    const { now, start } = turns, span = Math.max(now - start, 0.001) * 1.02;
    const scale = { pixels, now, x: (time) => (Math.max(0, time - start) / span) * pixels };
    const ticks = ticksOf(start, span, pixels);
    const backdrop = () => [
      ticks.map((time) => rule("tick", scale.x(time))),
      turns.breaks.map(({ at, seconds }) => rule("break", scale.x(at), `Resumed after ${duration(seconds)}`)),
    ];
    show(this.element, tracks.length > 0 && [
      html("div", { class: "track" }, html("span"), svg("svg", { class: "axis", height: 20, "aria-hidden": "true" },
        ticks.map((time) => svg("text", { x: scale.x(time), y: 13 }, time ? duration(time) : "0")))),
      tracks.map(([key, track]) => this.row(key, track, scale, backdrop())),
    ]);
    if (tracks.length && this.element.querySelector(".axis").clientWidth !== pixels) this.changed();
    show($("turn-count"), tracks.length > 0 && `${counted(sum(tracks.map(([, track]) => track.turns)), "turn")} in ${duration(now - start)}`);
    show($("notes"), notesOn(thread).map((note) => html("p", { class: "note" }, note)));
    show($("turn"), this.selected && describeAttempt(this.selected));
  }

  row(key, track, scale, backdrop) {
    const lanes = Math.min(track.lanes, MAX_LANES), pitch = lanes === 1 ? 18 : clamp(Math.floor(96 / lanes), 4, 18);
    const gap = track.lanes > MAX_LANES ? 0 : pitch > 6 ? 2 : 1;
    const rect = ({ attempt, lane, left, right }, extra = "") => svg("rect", {
      class: `bar ${attempt.status}${extra}`,
      "data-bar": this.bars.push(attempt) - 1,
      x: left.toFixed(1), y: 6 + lane * pitch, width: (right - left).toFixed(1), height: pitch - gap, rx: gap * 1.5,
    });
    const label = `${track.label}: ${counted(track.turns, "turn")}. The arrow keys step through them.`;
    return html("div", { class: "track", tabindex: 0, role: "group", "aria-label": label, "data-track": key },
      html("span", { title: track.label }, track.label, track.lanes > 1 && html("small", {}, `${numeral(track.lanes)} at once`)),
      svg("svg", { height: lanes * pitch + 12 - gap }, backdrop, barsOf(track, scale).map((bar) => rect(bar)),
        this.selected?.track === track && rect(barOf(this.selected, scale), " selected")));
  }
}

function barOf(attempt, { x, now }) {
  const { lanes } = attempt.track, left = x(attempt.start);
  const lane = lanes > MAX_LANES ? Math.floor((attempt.lane * MAX_LANES) / lanes) : attempt.lane;
  return { attempt, lane, left, right: Math.max(x(attempt.end ?? now) - 1, left + MIN_BAR) };
}

/** Bars that would cover one another are merged, so their number depends on the pixels and not on the turns. */
function barsOf(track, scale) {
  const bars = [], lastOf = new Map();
  for (const attempt of track.attempts) {
    const bar = barOf(attempt, scale), key = attempt.status + bar.lane, last = lastOf.get(key);
    if (last && bar.left < last.right && bar.right > last.left) {
      last.left = Math.min(last.left, bar.left);
      last.right = Math.max(last.right, bar.right);
    } else {
      bars.push(bar);
      lastOf.set(key, bar);
    }
  }
  return bars.sort((a, b) => ON_TOP.indexOf(a.attempt.status) - ON_TOP.indexOf(b.attempt.status));
}

function rule(kind, x, title) {
  return svg("line", { class: kind, x1: x, x2: x, y1: 0, y2: "100%" }, title && svg("title", {}, title));
}

function ticksOf(start, span, pixels) {
  const least = (span * 70) / pixels, unit = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => size >= least), ticks = [];
  for (let count = Math.ceil(Math.max(0, start) / step); count * step < start + span - least / 3; count++) ticks.push(count * step);
  return ticks;
}

function describeAttempt(attempt) {
  const { track, status, number, error, seq, start, end } = attempt;
  const seconds = attempt.duration ?? (status === "retried" ? end - start : null);
  const facts = [
    (number > 1 || status === "retried") && `attempt ${number}`,
    seconds !== null && duration(seconds) + (status === "retried" ? " with the wait" : number > 1 ? " in all" : ""),
    seq && `change ${numeral(seq)}`,
  ];
  return [
    html("b", {}, track.label), " ", html("span", { class: `pill ${status}` }, status), " ", facts.filter(Boolean).join(" · "),
    error && html("span", { class: "error" }, clip(error, 2000)),
  ];
}

function notesOn({ turns, before, unseen, status }) {
  const missed = before > 0 || (status !== null && !turns.sawStart);
  return [
    status === null && "Start a run to see its turns here.",
    missed && "This thread had turns before the page connected. Their timing is not stored, so they are not drawn. History has their changes.",
    (turns.hasGap || unseen > 0) && "Some turns are missing here: the stream was broken or behind, or they ran in another process. History has their changes.",
    turns.hasDropped && "Only the latest turns of this long run are drawn.",
  ].filter(Boolean);
}

function renderOutput({ turns }) {
  const element = $("output"), isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
  $("output-panel").hidden = !turns.outputs.size;
  show($("output-count"), turns.outputs.size > SHOWN_OUTPUTS ? `of the latest ${SHOWN_OUTPUTS} turns` : "what nodes emit, as it comes");
  show(element, [...turns.outputs].slice(-SHOWN_OUTPUTS).map(([turn, { label, texts }]) => [...texts].map(([kind, text]) =>
    html("div", { class: "emitted" },
      html("span", { title: label }, label, html("small", {}, kind)),
      html("p", { class: turns.latest.get(turn)?.status === "running" && "streaming" }, text)))));
  if (isAtEnd) element.scrollTop = element.scrollHeight;
}
