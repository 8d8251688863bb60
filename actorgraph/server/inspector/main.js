// The choice of graph and thread, which lives in the URL's fragment, and the drawing of the whole page.

const THREADS_PAGE = 100, POLL_MS = 2000, MIN_FRAME_MS = 30;
const UNFINISHED = ["paused", "failed", "stopped"];

const addressOf = (graph, thread) => `#${new URLSearchParams({ graph, thread })}`;

function newThreadId() {
  const random = crypto.getRandomValues(new Uint32Array(1))[0].toString(36).padStart(6, "0").slice(-6);
  return `${new Date().toISOString().slice(5, 16).replace(/[-:]/g, "").replace("T", "-")}-${random}`;
}

class Inspector {
  graphs = [];
  graph = null;
  thread = null;
  list = { threads: [], pages: 1, hasMore: false };
  listProblem = null;
  actionProblem = null;
  notBefore = 0;

  /** Draw soon. A frame that was slow puts off the next, so that drawing leaves most of the time to the user. */
  changed = () => {
    this.timer ??= setTimeout(() => requestAnimationFrame(() => {
      const began = performance.now();
      this.timer = null;
      this.notBefore = began + MIN_FRAME_MS;
      this.render();
      this.notBefore += 5 * (performance.now() - began);
    }), this.notBefore - performance.now());
  };

  constructor() {
    this.graphView = new GraphView($("graph"));
    this.timelineView = new TimelineView($("timeline"), this.changed);
    this.stateView = new StateView(this.changed);
    this.questionsView = new QuestionsView();
    this.listen();
    this.poll();
  }

  listen() {
    addEventListener("hashchange", () => this.refresh());
    addEventListener("resize", this.changed);
    // A browser allows six connections to a server, and a page kept for the Back button would hold on to one.
    addEventListener("pagehide", () => this.thread?.close());
    addEventListener("pageshow", (event) => event.persisted && location.reload());
    const open = (id) => (location.hash = addressOf($("graphs").value, id));
    $("graphs").onchange = $("new-thread").onclick = () => open(newThreadId());
    $("filter").onchange = () => this.refresh();
    $("open").onsubmit = (event) => {
      event.preventDefault();
      open($("thread-id").value);
      $("open").reset();
    };
    delegate($("threads"), "click", "more", () => this.refresh(this.list.pages + 1));
    $("resume").onclick = () => this.act("resume");
    $("cancel").onclick = () => this.act("cancel");
    $("new-run").onclick = () => {
      this.wantsForm = !this.wantsForm;
      this.render();
      $("start").querySelector(":is(.field :is(input, textarea, select)):not([hidden] *)")?.focus();
    };
  }

  async act(action) {
    this.actionProblem = await this.thread.post(action).then(() => null, (error) => error.message);
    this.changed();
  }

  async poll() {
    for (;;) {
      if (!document.hidden || !this.thread) await this.refresh();
      await sleep(POLL_MS);
    }
  }

  /** Bring the page into line with its address and the server's lists. Of calls that overlap, the last one counts. */
  async refresh(pages = this.list.pages) {
    this.refreshing?.abort();
    const { signal } = (this.refreshing = new AbortController());
    this.list.pages = pages;
    try {
      await this.openAddress(signal);
      await this.loadThreads(signal);
      this.listProblem = null;
    } catch (error) {
      if (!signal.aborted) this.listProblem = error.message;
    }
    this.changed();
  }

  async openAddress(signal) {
    const address = new URLSearchParams(location.hash.slice(1));
    if (!this.graphs.length || this.isStale) {
      // A hook may forbid listing and still allow the graph in the address.
      const named = address.get("graph");
      this.graphs = await getJson("graphs", signal).then(({ graphs }) => graphs.map(({ name }) => name), (error) => {
        if (error.code === "forbidden" && named) return [named];
        throw error;
      });
      show($("graphs"), this.graphs.map((name) => html("option", { value: name }, name)));
    }
    const name = address.get("graph") || this.graphs[0], id = address.get("thread") || newThreadId();
    if (name !== this.graph?.name || this.isStale) {
      const graph = await getJson(graphUrl(name), signal);
      if (name !== this.graph?.name) this.list = { threads: [], pages: 1, hasMore: false };
      if (jsonText(graph) !== jsonText(this.graph)) this.graph = graph;
      this.isStale = false;
    }
    $("graphs").value = name;
    if (name === this.thread?.graph && id === this.thread.id) return;
    history.replaceState(null, "", addressOf(name, id));
    this.thread?.close();
    Object.assign(this, { thread: new Thread(name, id, this.changed), wantsForm: false, actionProblem: null });
    this.changed();
  }

  async loadThreads(signal) {
    const threads = [], status = $("filter").value;
    let after = null;
    for (let page = 0; page < this.list.pages && (!page || after !== null); page++) {
      const query = new URLSearchParams({ limit: THREADS_PAGE, ...(status && { status }), ...(page && { after }) });
      const found = await getJson(`${graphUrl(this.graph.name)}/threads?${query}`, signal);
      threads.push(...found.threads);
      after = found.next;
    }
    Object.assign(this.list, { threads, hasMore: after !== null });
  }

  render() {
    const { graph, thread } = this;
    show($("problem"), this.actionProblem ?? thread?.problem ?? this.listProblem);
    if (!thread) return;
    // A server that has restarted may have a changed graph.
    if (thread.connection === "reconnecting") this.isStale = true;
    this.renderHeader(thread);
    this.renderThreads(thread);
    this.renderForm(graph, thread);
    this.questionsView.render(thread);
    this.stateView.render(thread);
    this.graphView.render(graph.topology, thread);
    this.timelineView.render(thread);
    renderOutput(thread);
    if (thread.turns.isRunning) this.changed();
  }

  renderHeader({ id, graph, status, error, connection, questions }) {
    if (status !== this.status) this.actionProblem = null;
    this.status = status;
    document.title = `${id} · ${graph} · actorgraph`;
    show($("title"), id);
    show($("status"), html("span", { class: `pill ${status ?? "idle"}` }, status ?? "new"));
    show($("connection"), html("span", { class: `link ${connection}` }, connection));
    show($("failure"), error && clip(error, 4000));
    $("resume").hidden = !UNFINISHED.includes(status);
    $("resume").className = questions.size ? "" : "primary";
    $("cancel").hidden = !["running", ...UNFINISHED].includes(status);
    $("new-run").hidden = status === null || status === "running";
    $("new-run").ariaExpanded = String(this.wantsForm);
  }

  renderThreads(open) {
    const { threads, hasMore } = this.list, isListed = threads.some(({ id }) => id === open.id);
    const rows = [...(isListed ? [] : [open]), ...threads].map((thread) => {
      const isOpen = thread.id === open.id, status = (isOpen && open.status) || thread.status;
      return html("a", { href: addressOf(open.graph, thread.id), "aria-current": String(isOpen), title: thread.id },
        html("span", { class: "id" }, thread.id), html("span", { class: `mark ${status ?? "idle"}` }, status ?? "new"));
    });
    show($("threads"), rows, hasMore && html("button", { class: "small", "data-more": "" }, "More threads"));
  }

  renderForm(graph, thread) {
    const isFirst = thread.live === null, wanted = [graph, thread, isFirst];
    $("start").hidden = !isFirst && !this.wantsForm;
    if (!this.formFor?.every((part, index) => part === wanted[index])) {
      this.formFor = wanted;
      this.form = new RunForm(graph.input_schema, thread, () => {
        Object.assign(this, { wantsForm: false, formFor: null });
        thread.pin(null);
      });
      $("start").replaceChildren(this.form.element);
    }
    this.form.discardRow.hidden = !UNFINISHED.includes(thread.status);
  }
}

new Inspector();
