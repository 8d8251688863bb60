// The dialog that copies a thread up to one of its changes, edits the copy's state, and runs it.

class ForkForm {
  /** `then` is the thread's snapshot at that change. `opened(id, hasWork)` is called with the fork, once it is edited. */
  constructor(graph, thread, then, opened) {
    Object.assign(this, { thread, then });
    const hasWork = then.next.length > 0;
    const asked = [...new Set(then.interrupts.filter(({ name }) => name !== BREAKPOINT).map(({ name }) => `“${name}”`))];
    this.fields = Fields.forEdit(graph.input_schema, then.state, "Changed fields");
    this.name = new Field("Name of the new thread", { type: "string" }, {}, { initial: `${thread.id.slice(0, 400)}-${randomWord()}`, isRequired: true });
    this.element = html("form", {},
      html("header", {}, html("h2", { id: "fork-title", class: "grow" }, then.seq ? `Run again from change ${numeral(then.seq)}` : "Run again from the start"), this.fields.toggle),
      html("p", { class: "muted" }, hasWork
        ? `A copy of this thread goes on with ${listed([...new Set(then.next)])}, from the state below. Whatever those nodes do, such as sending mail, may be done again.`
        : "Nothing is left to run after this change, so the copy will only hold your edits. To run a node again, choose an earlier change."),
      asked.length > 0 && html("p", { class: "muted" },
        `The copy still waits for an answer to ${listed(asked)}, as first asked. If your edit changes a question, it is asked anew once you answer it.`),
      html("div", { class: "scrolls" }, this.fields.element), this.name.row, errorPlace(),
      html("div", { class: "row" }, html("button", { class: "primary" }, hasWork ? "Fork and run" : "Fork"), html("button", { type: "button", "data-close": "" }, "Close")));
    onSubmit(this.element, "make an edited copy of this thread", async () => opened(await this.fork(), hasWork),
      (error) => (error.code === "thread_exists" ? this.name : this.fields.blamed(error)));
  }

  async fork() {
    const edits = this.fields.read(), id = JSON.parse(this.name.read()), url = threadUrl(this.thread.graph, id);
    if (id !== this.unedited) await request(`${this.thread.url}/fork`, { body: JSON.stringify({ id, at: this.then.seq }) });
    try {
      if (Object.keys(JSON.parse(edits) ?? {}).length) await request(`${url}/update`, { body: `{"overwrite": ${edits}}` });
    } catch (error) {
      // Leave no copy behind for a refused edit. One that may not be deleted serves for the next try.
      this.unedited = await request(url, { method: "DELETE" }).then(() => null, () => id);
      throw error;
    }
    return id;
  }
}

async function openForkDialog(graph, thread, seq, opened) {
  const form = new ForkForm(graph, thread, await getJson(`${thread.url}?at=${seq}`), async (id, hasWork) => {
    $("fork").close();
    await opened(id, hasWork);
  });
  $("fork").replaceChildren(form.element);
  $("fork").showModal();
  form.fields.focus();
}
