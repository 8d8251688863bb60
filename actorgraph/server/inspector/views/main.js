// The whole page: it follows its address, polls the server's lists, and decides when to draw.

const POLL_MS = 2000, MIN_FRAME_MS = 30;

class Inspector {
  graphs = [];
  graph = null;
  thread = null;
  problem = null;
  notBefore = 0;

  /** Draw soon. A frame that was slow puts off the next, so that drawing leaves most of the time to the user. */
  changed = () => {
    this.timer ??= setTimeout(() => requestAnimationFrame(() => {
      const began = performance.now();
      this.timer = null;
      this.notBefore = began + MIN_FRAME_MS;
      this.render();
      if (this.thread?.status === "running") this.notBefore += 5 * (performance.now() - began);
    }), this.notBefore - performance.now());
  };

  constructor() {
    const reload = () => void this.refresh(), startNew = (body) => this.startNew(body);
    this.sidebar = new Sidebar(reload);
    this.home = new HomeView(this.changed, reload, startNew);
    this.panels = new ThreadPanels(this.changed, { startNew, open: (id, compare) => this.open(this.threadNamed(id), compare) });
    addEventListener("hashchange", reload);
    addEventListener("resize", this.changed);
    // A browser allows six connections to a server, and a page kept for the Back button would hold on to one.
    addEventListener("pagehide", () => this.thread?.close());
    addEventListener("pageshow", (event) => event.persisted && location.reload());
    delegate(document.body, "click", "close", (_, event) => event.target.closest("dialog").close());
    this.poll();
  }

  threadNamed(id) {
    return new Thread(this.graph.name, id, this.changed);
  }

  setThread(thread) {
    this.thread?.close();
    this.thread = thread;
    if (thread) this.home.leave();
    this.changed();
  }

  open(thread, compare = null) {
    this.setThread(thread);
    goTo({ graph: thread.graph, thread: thread.id, compare });
    return thread;
  }

  /** The page moves to the new thread only once its input is accepted, so that a refusal shows in the form. */
  async startNew(body) {
    const thread = this.threadNamed(newThreadId());
    try {
      await thread.post("runs", body);
    } catch (error) {
      thread.close();
      throw error;
    }
    this.open(thread);
  }

  async poll() {
    for (;;) {
      if (!this.graph || (!document.hidden && (this.thread || this.home.isDue))) await this.refresh();
      else this.changed();
      await sleep(POLL_MS);
    }
  }

  /** Bring the page into line with its address and the server's lists. Of calls that overlap, the last one counts. */
  async refresh() {
    this.refreshing?.abort();
    const { signal } = (this.refreshing = new AbortController());
    try {
      await this.openAddress(signal);
      await this.sidebar.load(this.graph.name, signal);
      this.changed();
      if (!this.thread) await this.home.load(this.graphs, signal);
      this.problem = null;
    } catch (error) {
      if (!signal.aborted) this.problem = error;
    }
    this.changed();
  }

  async openAddress(signal) {
    const { graph: named, thread: id } = currentAddress();
    if (!this.graphs.length || this.isStale) await this.loadGraphs(named, signal);
    const name = named ?? this.graphs[0];
    if (name !== this.graph?.name || this.isStale) {
      const graph = await getJson(graphUrl(name), signal);
      if (jsonText(graph) !== jsonText(this.graph)) this.graph = graph;
      this.isStale = false;
    }
    $("graphs").value = name;
    if (id === null) this.setThread(null);
    else if (name !== this.thread?.graph || id !== this.thread.id) this.setThread(this.threadNamed(id));
  }

  /** A hook may forbid listing, and still allow the graph that is `named` in the address. */
  async loadGraphs(named, signal) {
    this.graphs = await getJson("graphs", signal).then(({ graphs }) => graphs.map(({ name }) => name), (error) => {
      if (error.code === "forbidden" && named) return [named];
      throw error;
    });
    show($("graphs"), this.graphs.map((name) => html("option", { value: name }, name)));
  }

  render() {
    const { graph, thread } = this, connection = thread?.connection ?? (this.problem?.code === "unreachable" ? "reconnecting" : null);
    if (connection === "live" && this.connection === "reconnecting") this.reconnected();
    this.connection = connection;
    // A server that has restarted may have a changed graph.
    if (connection === "reconnecting") this.isStale = true;
    show($("connection"), connection && html("span", { class: `link ${connection}` }, connection));
    $("home").hidden = Boolean(thread) || !graph;
    for (const id of ["thread", "status", "actions"]) $(id).hidden = !thread;
    this.sidebar.render(thread);
    if (thread) this.panels.render(graph, thread);
    else this.home.render(graph);
    show($("problem"), this.problemText());
    if (thread?.live.isRunning) this.changed();
  }

  reconnected() {
    if (this.problem?.code === "unreachable") this.problem = null;
    for (const place of document.querySelectorAll(".error.unreachable")) show(place);
  }

  problemText() {
    const { thread } = this;
    if (thread && this.panels.actions.problem) return this.panels.actions.problem.text;
    if (thread?.problem) return explain(thread.problem, "see this thread");
    return this.problem && explain(this.problem, this.graphs.length ? "see this graph" : "list the graphs. Ask for a link to one");
  }
}

new Inspector();
