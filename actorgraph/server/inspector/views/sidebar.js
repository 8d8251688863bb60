// The list of a graph's threads, newest first.

const THREADS_PAGE = 100;

const timeOf = (time) => html("time", { title: moment(time) }, fromNow(time));

class Sidebar {
  threads = [];
  pages = 1;

  /** `reload` asks for a call of `load`. */
  constructor(reload) {
    $("graphs").onchange = () => goTo({ graph: $("graphs").value });
    $("new-thread").onclick = () => goTo({ graph: $("graphs").value, thread: newThreadId() });
    $("filter").onchange = reload;
    $("open").onsubmit = (event) => {
      event.preventDefault();
      goTo({ graph: $("graphs").value, thread: $("thread-id").value });
      $("open").reset();
    };
    delegate($("threads"), "click", "more", () => {
      this.pages++;
      reload();
    });
    // The address is the page's state, so a link to a part of the page cannot use it.
    $("skip").onclick = () => $("title").focus();
  }

  async load(graph, signal) {
    if (graph !== this.graph) Object.assign(this, { graph, threads: [], pages: 1, hasMore: false });
    const threads = [], status = $("filter").value;
    let after = null;
    try {
      for (let page = 0; page < this.pages && (!page || after !== null); page++) {
        const query = new URLSearchParams({ order: "newest", limit: THREADS_PAGE, ...(status && { status }), ...(page && { after }) });
        const found = await getJson(`${graphUrl(graph)}/threads?${query}`, signal);
        threads.push(...found.threads);
        after = found.next;
      }
      this.isForbidden = false;
    } catch (error) {
      if (error.code !== "forbidden") throw error;
      this.isForbidden = true;
    }
    Object.assign(this, { threads, hasMore: after !== null });
  }

  /** `open` is the thread on show, or null. */
  render(open) {
    const isListed = !open || this.threads.some(({ id }) => id === open.id), focused = document.activeElement.closest("#threads a")?.href;
    const rows = [...(isListed ? [] : [open]), ...this.threads].map(({ id, status: listedAs, updated }) => {
      const isOpen = id === open?.id, status = (isOpen && open.status) || listedAs;
      return html("a", { href: addressOf({ graph: this.graph, thread: id }), "aria-current": String(isOpen), title: id },
        html("span", { class: "id" }, id), html("span", { class: `mark ${status ?? "idle"}` }, status ?? "new"), updated && timeOf(updated));
    });
    show($("threads"), rows, this.hasMore && html("button", { class: "small", "data-more": "" }, "More threads"),
      !rows.length && this.isForbidden === false && note($("filter").value ? "No such threads." : "No threads yet."),
      this.isForbidden && note("You are not allowed to list threads. Open one by its name."));
    // Rows change places as threads run, and the focus must go with its thread.
    if (focused && document.activeElement.href !== focused) [...$("threads").children].find((row) => row.href === focused)?.focus();
    show($("thread-names"), this.threads.filter(({ id }) => id !== open?.id).map(({ id }) => html("option", { value: id })));
    Object.assign($("home-link"), { href: addressOf({ graph: this.graph }), ariaCurrent: String(!open) });
  }
}
