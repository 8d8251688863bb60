// One attempt in detail: when it ran, what it was given, what it changed, and how it failed.

const STATUS_NOTES = {
  broken: "The process stopped or lost its store during this attempt, so how long it ran is not known.",
  unknown: "The page lost its connection during this attempt.",
  handled: "It failed, and its error handler took over.",
  skipped: "It failed, and the run went on without it.",
};

class TurnView {
  /** By record: the same with its frames, or the reason why they cannot be had. */
  framed = new WeakMap();

  constructor(element, changed, forkAt) {
    Object.assign(this, { element, changed, tree: new Tree(element, changed) });
    delegate(element, "click", "fork", (seq) => forkAt(Number(seq)));
    delegate(element, "click", "state", (seq) => {
      this.thread.changes.pin(Number(seq));
      $("state-panel").focus();
    });
    delegate(element, "click", "subgraphs", () => $("subgraphs-panel").focus());
  }

  /** `attempt` may be missing. */
  render(thread, attempt) {
    if (attempt?.record !== this.record) this.tree.choices.clear();
    Object.assign(this, { thread, record: attempt?.record });
    this.element.hidden = !attempt;
    if (!attempt) return show(this.element);
    const { record, status } = attempt, part = (title, body) => body && [html("dt", {}, title), html("dd", {}, body)];
    this.element.ariaLive = status === "running" ? "off" : "polite";
    const failure = failureOf(record, attempt), inputs = (record.inputs ?? []).filter((input) => input !== null);
    show(this.element,
      html("header", {}, html("b", {}, nodeLabel(record)), pill(status), html("span", { class: "muted" }, factsOf(attempt))),
      html("p", { class: "muted" }, own(STATUS_NOTES, status)),
      failure && html("p", { class: "error" }, [failure.type, failure.message].filter(Boolean).join(": ")),
      html("dl", {},
        part("Raised at", failure && record.number && this.frames(attempt)),
        part("Input", inputs.length > 0 && html("div", { class: "tree" }, this.tree.rows(inputs.length > 1 ? inputs : inputs[0], ["input"]))),
        part("Waited for", status === "paused" && waitOf(attempt)),
        part("Changed", status !== "retried" && record.patch?.length > 0 && html("div", { class: "tree" }, patchRows(this.tree, record.patch, "patch")))),
      this.actions(record));
  }

  frames(attempt) {
    const { record } = attempt, found = this.framed.get(record);
    if (found === undefined) {
      this.framed.set(record, "Loading…");
      this.thread.records.withFrames(record).catch((error) => explain(error, "see where it was raised")).then((result) => {
        this.framed.set(record, result ?? "This turn is no longer stored.");
        this.changed();
      });
    }
    if (typeof found !== "object") return html("span", { class: "muted" }, found ?? "Loading…");
    const { frames } = failureOf(found, attempt);
    return frames.length > 0 && html("ol", { class: "frames" }, frames.toReversed().map(({ file, line, function: name }) =>
      html("li", {}, html("b", {}, name), " ", html("span", { class: "muted" }, `${file}:${line}`))));
  }

  /** A thread can be forked only at its own changes, so a turn in a subgraph goes back to the turn around it. */
  actions(record) {
    const outermost = this.thread.records.outermost(record);
    if (!Number.isInteger(outermost?.seen)) return null;
    const isUnfinished = this.thread.subgraphs.some(({ path, state }) => state !== null && jsonText(path) === jsonText(record.path));
    return html("div", { class: "row wrap" },
      isUnfinished
        ? html("button", { class: "small", "data-subgraphs": "" }, `Show the state of ${record.path.at(-1)}`)
        : html("button", { class: "small", "data-state": outermost.seen }, `Show the state before ${outermost.node}`),
      html("button", { class: "small", "data-fork": outermost.seen }, "Edit and run again from here…"));
  }
}

const failureOf = (record, { status, index }) => (status === "retried" ? record.failures[index].error : record.error);

function factsOf({ record, index, status, start, end }) {
  const wait = status === "retried" && record.failures[index].wait;
  return [
    moment(start),
    !["broken", "unknown"].includes(status) && duration(end - start),
    (index > 0 || status === "retried") && `attempt ${index + 1}`,
    wait && `retried after ${duration(wait)}`,
    status !== "retried" && record.seq && !record.path.length && `change ${numeral(record.seq)}`,
  ].filter(Boolean).join(" · ");
}

function waitOf({ record, end, turn, track }) {
  const next = track.attempts.find((other) => other.turn === turn && other.record !== record && other.start >= end);
  const what = record.waits_for ? `“${record.waits_for}”` : record.number ? "the graph inside it" : "an answer, a time or a signal";
  return next ? `${what}, for ${duration(next.start - end)}` : what;
}

/** The panel on the turn that failed the run. The banner has the thread's error, if that tells more. */
class FailureView {
  constructor(changed, forkAt) {
    this.detail = new TurnView($("failed-turn"), changed, forkAt);
  }

  render(thread) {
    const { status, error } = thread, culprit = status === "failed" ? thread.records.culprit : null;
    const isCause = Boolean(culprit?.error && error?.includes(culprit.error.message.slice(0, 200)));
    $("failure").hidden = !culprit;
    this.detail.render(thread, culprit && attemptsOf(culprit).at(-1));
    show($("thread-error"), error && !isCause && clip(error, 4000));
  }
}
