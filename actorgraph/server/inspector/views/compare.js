// Two threads side by side, such as a fork and the thread that it came from.

class CompareView {
  loader = new Throttle(() => this.load());
  rows = EDITS_AT_ONCE;

  /** `choose(id)` compares with that thread, or with null closes the panel. */
  constructor(changed, choose) {
    Object.assign(this, { changed, tree: new Tree($("comparison"), changed) });
    $("compare-form").onsubmit = (event) => {
      event.preventDefault();
      choose($("compare-with").value);
    };
    $("compare-close").onclick = () => choose(null);
    delegate($("comparison"), "click", "more", () => {
      this.rows += RANGE;
      changed();
    });
  }

  /** `other` is an id, "" if none has been chosen yet, or null. */
  render(thread, other) {
    const isNew = thread !== this.thread || other !== this.other;
    if (isNew) Object.assign(this, { thread, other, found: null, problem: null, rows: EDITS_AT_ONCE });
    if (isNew) $("compare-with").value = other ?? "";
    $("compare-panel").hidden = other === null;
    if (isNew && other === "") $("compare-with").focus();
    const stage = [thread.status, thread.changes?.seq, thread.connection];
    if (other && thread.changes && (isNew || !isSame(stage, this.stage))) this.loader.request({ now: thread.status !== "running" });
    this.stage = stage;
    show($("comparison"), this.problem ? note(this.problem) : this.found && this.table());
  }

  async load() {
    const { thread, other } = this;
    if (!other || thread.aborter.signal.aborted) return;
    let found = null, problem = null;
    try {
      const [left, right] = await Promise.all([threadUrl(thread.graph, other), thread.url].map((url) => getJson(url)));
      found = { left, right, differing: [...differences(left.state, right.state)] };
      if (left.status === "running") this.loader.request();
    } catch (error) {
      problem = explain(error, "see that thread");
    }
    if (thread === this.thread && other === this.other) Object.assign(this, { found, problem });
    this.changed();
  }

  table() {
    const { left, right, differing } = this.found, more = differing.length - this.rows;
    const row = (title, cell) => html("tr", {}, html("th", { scope: "row" }, title), html("td", {}, cell(left, "left")), html("td", {}, cell(right, "right")));
    const held = (value, path) => (value === undefined ? html("span", { class: "muted" }, "nothing") : this.tree.readable(value, path));
    return [
      html("table", {},
        html("tr", {}, html("td"), html("th", { scope: "col" }, html("a", { href: addressOf({ graph: left.graph, thread: left.id }) }, left.id)),
          html("th", { scope: "col" }, "This thread")),
        row("Status", ({ status, error }) => [pill(status), html("p", { class: "error" }, error && clip(error, 500))]),
        (left.value !== null || right.value !== null) && row("Value", ({ value }, side) => held(value ?? undefined, [side, "value"])),
        differing.slice(0, this.rows).map((found) => row(html("code", {}, pathText(found.path)), (_, side) => held(found[side], [side, ...found.path])))),
      !differing.length && note("The two states are equal."),
      more > 0 && note(html("button", { class: "small", "data-more": "" }, `Show more (${numeral(more)} left)`)),
    ];
  }
}
