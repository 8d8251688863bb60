// The form that starts a run, on a new thread or on the one that is open.

class StartForm {
  /** `thread` is the thread that may be continued, or null. `start(thread or null, body)` sends the request. */
  constructor(graph, thread, start) {
    this.whole = Fields.forNew(graph.input_schema, graph.input_schema, "Input");
    this.update = thread && Fields.forUpdate(graph.input_schema, "Input");
    this.continues = html("input", { type: "radio", name: "where", checked: Boolean(thread) && "" });
    this.discard = html("input", { type: "checkbox" });
    this.discardRow = html("label", { class: "check" }, this.discard, "Discard the unfinished work");
    this.slots = { toggle: html("span"), fields: html("div") };
    this.element = html("form", {},
      html("header", {}, html("h2", { class: "grow" }, thread ? "Start a run" : `Start a run of ${graph.name}`), this.slots.toggle),
      thread && this.choice(), this.slots.fields, errorPlace(),
      html("div", { class: "row wrap" }, html("button", { class: "primary" }, "Start run"), this.discardRow));
    this.arrange();
    onSubmit(this.element, "start this run", async () => {
      const discard = this.discard.checked && !this.discardRow.hidden;
      await start(this.continues.checked ? thread : null, `{"input": ${this.fields.read()}, "discard": ${discard}}`);
    }, (error) => this.fields.blamed(error));
  }

  get fields() {
    return this.continues.checked ? this.update : this.whole;
  }

  choice() {
    const option = (input, title, text) => html("label", { class: "option" }, input, html("span", {}, html("b", {}, title), html("small", {}, text)));
    const group = html("div", { role: "radiogroup", "aria-label": "Where to run" },
      option(this.continues, "Continue this thread", "Keeps the state, so lists and totals may grow. Empty fields stay as they are."),
      option(html("input", { type: "radio", name: "where" }), "Start a new thread", "Begins from nothing, and leaves this thread as it is."));
    group.onchange = () => this.arrange();
    return group;
  }

  arrange() {
    this.slots.toggle.replaceChildren(this.fields.toggle);
    this.slots.fields.replaceChildren(this.fields.element);
    this.render(this.isUnfinished);
  }

  render(isUnfinished) {
    this.isUnfinished = isUnfinished;
    this.discardRow.hidden = !(isUnfinished && this.continues.checked);
  }
}
