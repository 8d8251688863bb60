// What a finished run came to: its value, or else what its last change wrote.

class ResultView {
  constructor(changed) {
    this.tree = new Tree($("result"), changed);
  }

  render({ status, value, changes }) {
    // The last change is not always at hand while the user looks at an early one.
    if (changes !== this.changes || this.last?.seq !== changes?.seq) this.last = changes?.get(changes.seq);
    this.changes = changes;
    const written = (this.last?.patch ?? []).filter((operation) => "value" in operation).slice(0, SHOWN_OPERATIONS);
    $("result-panel").hidden = status !== "done" || value === undefined || (value === null && !written.length);
    if ($("result-panel").hidden) return;
    show($("result-source"), value !== null ? "the run's value" : `what ${nodeLabel(this.last)} wrote last`);
    show($("result"), value !== null ? this.tree.readable(value, ["value"]) : written.map((operation) => {
      const path = pathOf(operation);
      return html("div", {}, html("div", { class: "path" }, pathText(path)), this.tree.readable(operation.value, path));
    }));
  }
}
