// The heading of a thread's page, and the buttons beside it.

class ActionsView {
  /** `opened(name)` is called when a button has opened the form "start" or "signal". */
  constructor(changed, opened) {
    this.changed = changed;
    $("resume").onclick = () => this.resume();
    $("cancel").onclick = () => $("confirm").showModal();
    $("confirm-cancel").onclick = () => this.post("cancel", "cancel this run");
    $("compare").onclick = () => goTo({ ...currentAddress(), compare: "" });
    for (const [id, name] of [["new-run", "start"], ["send-signal", "signal"]]) {
      $(id).onclick = () => {
        this.form = this.form === name ? null : name;
        opened(name);
      };
    }
  }

  async post(action, attempt) {
    const { thread } = this;
    const problem = await thread.post(action).then(() => null, (error) => error);
    if (thread === this.thread) this.fail(problem, attempt);
    return !problem;
  }

  /** Show an error until the thread's status changes. `attempt` is as for `explain`. */
  fail(error, attempt) {
    this.problem = error && { code: error.code, text: explain(error, attempt) };
    this.changed();
  }

  closeForm() {
    this.form = null;
    this.changed();
  }

  /** A resume does nothing that can be seen if the thread still waits, so then say what it waits for. */
  async resume() {
    const { thread } = this, waited = awaitedBy(thread);
    if ((await this.post("resume", "resume this thread")) && thread === this.thread) this.waited = waited;
  }

  render(thread) {
    const { id, graph, status, questions, waits, connection } = thread, waited = awaitedBy(thread);
    if (thread !== this.thread) {
      Object.assign(this, { form: null, waited: null });
      for (const dialog of ["confirm", "fork"]) $(dialog).close();
    }
    if (thread !== this.thread || (this.status && status !== this.status)) this.problem = null;
    if (this.problem?.code === "unreachable" && connection === "live" && this.connection !== "live") this.problem = null;
    Object.assign(this, { thread, status, connection });
    document.title = `${id} · ${graph} · actorgraph`;
    show($("title"), id);
    show($("status"), (status || connection === "live") && pill(status));
    show($("notice"), status === "paused" && waited && waited === this.waited && `The thread cannot go on yet. It is waiting for ${waited}. `,
      isEditedSinceAsked(thread) && "The state was edited after the question below was asked. If the edit changes the question, it is asked anew once you answer it.");
    $("resume").hidden = !UNFINISHED.includes(status);
    $("resume").className = status === "paused" && (questions.size || waits.length) ? "" : "primary";
    $("cancel").hidden = !["running", ...UNFINISHED].includes(status);
    $("send-signal").hidden = $("compare").hidden = status === null;
    $("new-run").hidden = status === null || status === "running";
    $("new-run").ariaExpanded = String(this.form === "start");
    $("send-signal").ariaExpanded = String(this.form === "signal");
  }
}

/** A question shows what its node saw then, until an answer makes the node run again. */
function isEditedSinceAsked({ status, questions, changes, records }) {
  if (status !== "paused" || !records.isLoaded || changes?.get(changes.seq)?.node !== "outside") return false;
  const hasRunSince = records.all.some(({ path, seen }) => !path.length && seen >= changes.seq);
  return !hasRunSince && [...questions.values()].some(({ name }) => name !== BREAKPOINT);
}

/** What a resume would not end, in words. It does end breakpoints, expired questions and timers that are due. */
function awaitedBy({ questions, waits }) {
  const open = [...questions.values()].filter((question) => question.name !== BREAKPOINT && !hasExpired(question));
  const describe = ({ name, due, for_signal: isForSignal }) => (isForSignal ? `the signal “${name}”` : `“${name}”, on ${moment(due)}`);
  return listed([...new Set([
    ...open.map(({ name }) => `an answer to “${name}”`),
    ...waits.filter(({ due }) => due === null || due > clock.now).map(describe),
  ])]);
}
