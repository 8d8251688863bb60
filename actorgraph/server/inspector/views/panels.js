// The page of one thread: all its panels.

class ThreadPanels {
  /** `open(id, compare)` shows a thread and gives it. `startNew(body)` starts a run on a new thread. */
  constructor(changed, { open, startNew }) {
    Object.assign(this, { open, startNew });
    const forkAt = (seq) => this.forkAt(seq);
    this.actions = new ActionsView(changed, (name) => this.focusForm(name));
    this.questions = new QuestionsView($("questions"));
    this.waits = new WaitsView();
    this.timeline = new TimelineView(changed, forkAt);
    this.picture = new GraphView($("graph"));
    this.comparison = new CompareView(changed, (compare) => goTo({ ...currentAddress(), compare }));
    this.others = [new HistoryView(changed, forkAt), new FailureView(changed, forkAt), new ResultView(changed), new SubgraphsView(changed)];
  }

  render(graph, thread) {
    Object.assign(this, { graph, thread });
    this.actions.render(thread);
    this.renderStart(graph, thread);
    this.questions.render([...thread.questions.values()].map((question) => ({ question, thread, origin: `asked by ${nodeLabel(question)}` })));
    this.waits.render(thread, this.actions.form === "signal");
    for (const view of this.others) view.render(thread);
    this.comparison.render(thread, currentAddress().compare);
    this.timeline.render(thread);
    this.picture.render(graph.topology, thread, this.timeline.tracks);
    renderOutput(thread);
  }

  renderStart(graph, thread) {
    const isFirst = thread.changes === null;
    $("start").hidden = isFirst ? thread.problem?.code === "forbidden" : this.actions.form !== "start";
    if (!isSame([graph, thread, isFirst], this.startFor)) {
      this.startFor = [graph, thread, isFirst];
      this.start = new StartForm(graph, isFirst ? null : thread, async (continued, body) => {
        await (isFirst || continued ? thread.post("runs", body) : this.startNew(body));
        this.startFor = null;
        this.actions.closeForm();
        if (continued) thread.changes?.pin(null);
      });
      $("start").replaceChildren(this.start.element);
    }
    this.start.render(UNFINISHED.includes(thread.status));
  }

  focusForm(name) {
    this.render(this.graph, this.thread);
    (name === "start" ? this.start.fields : this.waits).focus();
  }

  forkAt(seq) {
    const { graph, thread } = this;
    openForkDialog(graph, thread, seq, async (id, hasWork) => {
      this.render(graph, this.open(id, thread.id));
      $("title").focus();
      if (hasWork) await this.actions.post("resume", "run this copy");
    }).catch((error) => this.actions.fail(error, "see this change"));
  }
}
