// The drawing of the timeline: its scale, and a row of bars for each track.

const MAX_LANES = 24, MIN_BAR = 4, MIN_BROKEN_BAR = 14, MAX_WAIT_LINES = 200, LABEL_PIXELS = 40;
// Where bars are merged, these are drawn last, so that one failure among thousands shows.
const ON_TOP = ["retried", "paused", "broken", "failed"];

function laneOf({ lane }, { lanes }) {
  return lanes > MAX_LANES ? Math.floor((lane * MAX_LANES) / lanes) : lane;
}

function barOf(attempt, axis) {
  const left = axis.x(attempt.start), least = attempt.status === "broken" ? MIN_BROKEN_BAR : MIN_BAR;
  return { attempt, lane: laneOf(attempt.turn, attempt.track), left, right: Math.max(axis.x(attempt.end) - 1, left + least) };
}

/** Bars that would cover one another are merged, so their number depends on the pixels and not on the turns. */
function barsOf(track, axis) {
  const bars = [], lastOf = new Map();
  for (const attempt of track.attempts) {
    const bar = barOf(attempt, axis), key = attempt.status + bar.lane, last = lastOf.get(key);
    if (last && bar.left < last.right && bar.right > last.left) {
      last.right = Math.max(last.right, bar.right);
    } else {
      bars.push(bar);
      lastOf.set(key, bar);
    }
  }
  return bars.sort((a, b) => ON_TOP.indexOf(a.attempt.status) - ON_TOP.indexOf(b.attempt.status));
}

function scaleRow(axis) {
  const gaps = axis.gapWidth >= LABEL_PIXELS ? axis.gaps : [], middle = (gap) => gap.left + axis.gapWidth / 2;
  const isClear = ({ x }) => gaps.every((gap) => Math.abs(middle(gap) - x) > LABEL_PIXELS + 6);
  return html("div", { class: "track" }, html("span"), svg("svg", { class: "axis", height: 20, "aria-hidden": "true" },
    axis.ticks.filter(isClear).map(({ x, seconds }) => svg("text", { x, y: 13 }, seconds ? duration(seconds) : "0")),
    gaps.map((gap) => svg("text", { class: "gap-length", x: middle(gap), y: 13 }, duration(gap.seconds)))));
}

function backdrop(axis) {
  const title = ({ seconds, until, isBroken }) =>
    `${isBroken ? "The run broke off somewhere in these" : "Nothing ran for"} ${duration(seconds)}, until ${moment(until)}.`;
  return [
    axis.ticks.map(({ x }) => svg("line", { class: "tick", x1: x, x2: x, y1: 0, y2: "100%" })),
    axis.gapWidth >= MIN_BAR && axis.gaps.map((gap) =>
      svg("rect", { class: "gap", x: gap.left, width: axis.gapWidth, height: "100%" }, svg("title", {}, title(gap)))),
  ];
}

/** `register(attempt)` gives the value of its bar's `data-bar`. A line joins the attempts of one turn. */
function trackRow(key, track, axis, selected, register) {
  const lanes = Math.min(track.lanes, MAX_LANES), pitch = lanes === 1 ? 18 : clamp(Math.floor(96 / lanes), 4, 18);
  const gap = track.lanes > MAX_LANES ? 0 : pitch > 6 ? 2 : 1;
  const rect = ({ attempt, lane, left, right }, extra = "") => svg("rect", {
    class: `bar ${attempt.status}${extra}`, "data-bar": register(attempt),
    x: left.toFixed(1), y: 6 + lane * pitch, width: (right - left).toFixed(1), height: pitch - gap, rx: gap * 1.5,
  });
  const wait = (turn) => {
    const y = 6 + laneOf(turn, track) * pitch + (pitch - gap) / 2;
    return svg("line", { class: "wait", x1: axis.x(turn.start), x2: axis.x(turn.end), y1: y, y2: y });
  };
  const waits = [...track.turns.values()].filter((turn) => turn.attempts > 1).slice(-MAX_WAIT_LINES);
  const label = `${track.label}: ${counted(track.turns.size, "turn")}. The arrow keys step through them.`;
  return html("div", { class: "track", tabindex: 0, role: "group", "aria-label": label, "data-track": key },
    html("span", { title: track.label }, track.label, track.lanes > 1 && html("small", {}, `${numeral(track.lanes)} at once`)),
    svg("svg", { height: lanes * pitch + 12 - gap },
      // In a group, so that the bars keep their elements, and a click its target, when the number of ticks changes.
      svg("g", {}, backdrop(axis), waits.map(wait)),
      barsOf(track, axis).map((bar) => rect(bar)),
      selected?.track === track && rect(barOf(selected, axis), " selected")));
}
