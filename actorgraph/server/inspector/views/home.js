// The first screen: the questions that wait in all graphs, the latest failures, and a form for a new run.

const QUESTION_PAGES = 5, SHOWN_FAILURES = 5;

class HomeView {
  found = null;
  failures = [];
  pages = QUESTION_PAGES;
  answered = new Set();
  notBefore = 0;

  /** `reload` asks for a call of `load`. `startNew(body)` starts a run on a new thread. */
  constructor(changed, reload, startNew) {
    Object.assign(this, { changed, reload, startNew, questions: new QuestionsView($("waiting")) });
    delegate($("waiting-notes"), "click", "more", () => {
      this.pages *= 4;
      reload();
    });
  }

  /** The server loads each paused thread to find its questions, so a search that was slow puts off the next. */
  get isDue() {
    return performance.now() >= this.notBefore;
  }

  async load(graphs, signal) {
    const began = performance.now(), found = await Promise.all(graphs.map((graph) => this.search(graph, signal)));
    const newestFirst = (list, infoOf) => list.sort((a, b) => infoOf(b).updated - infoOf(a).updated);
    this.found = newestFirst(found.flatMap(({ questions }) => questions), ({ thread }) => thread);
    this.failures = newestFirst(found.flatMap(({ failures }) => failures), (info) => info).slice(0, SHOWN_FAILURES);
    this.hasMore = found.some(({ hasMore }) => hasMore);
    this.closed = graphs.filter((_, index) => found[index].isForbidden);
    this.notBefore = began + 10 * (performance.now() - began);
  }

  async search(graph, signal) {
    const url = graphUrl(graph), questions = [];
    let after = null;
    try {
      for (let page = 0; page < this.pages && (!page || after !== null); page++) {
        const found = await getJson(`${url}/questions?${new URLSearchParams(page ? { after } : {})}`, signal);
        questions.push(...found.questions);
        after = found.next;
      }
      const { threads } = await getJson(`${url}/threads?status=failed&order=newest&limit=${SHOWN_FAILURES}`, signal);
      return { questions, failures: threads, hasMore: after !== null };
    } catch (error) {
      if (error.code !== "forbidden") throw error;
      return { questions, failures: [], isForbidden: true };
    }
  }

  /** What it found would be out of date by the time it is on show again. */
  leave() {
    Object.assign(this, { found: null, failures: [], notBefore: 0 });
    this.questions.render([]);
  }

  render(graph) {
    const open = (this.found ?? []).filter(({ thread, question }) => !this.answered.has(answerKey(thread, question.id)));
    document.title = `${open.length ? `(${open.length}) ` : ""}actorgraph`;
    show($("title"), "Overview");
    show($("waiting-count"), open.length > 0 && numeral(open.length));
    this.questions.render(open.filter(({ thread }) => isAddressable(thread.id)).map((each) => this.asked(each)));
    show($("waiting-notes"),
      !open.length && note(!this.found ? "Looking…" : this.hasMore ? "The latest threads have no question." : "No question is waiting."),
      this.closed?.length > 0 && note(`You are not allowed to list the threads of ${listed(this.closed)}.`),
      this.hasMore && note(html("button", { class: "small", "data-more": "" }, "Look through older threads")));
    $("failures-panel").hidden = !this.failures.length;
    show($("failures"), this.failures.map((info) => html("div", {},
      html("header", {}, linkTo(info), timeOf(info.updated)), html("p", { class: "error" }, clip(info.error ?? "", 300)))));
    if (graph && graph !== this.graph) $("home-start").replaceChildren(new StartForm(graph, null, (_, body) => this.startNew(body)).element);
    this.graph = graph;
  }

  asked({ thread: info, question }) {
    const url = threadUrl(info.graph, info.id);
    const post = (action, body = "{}") => request(`${url}/${action}`, { body }).then(this.reload);
    const answered = (id) => {
      this.answered.add(answerKey(info, id));
      this.changed();
    };
    return { question, origin: ["in ", linkTo(info)], thread: { url, post, answered } };
  }
}

/** A fork's questions have the ids of the original's. */
const answerKey = ({ graph, id }, question) => JSON.stringify([graph, id, question]);
const linkTo = ({ graph, id }) => html("a", { href: addressOf({ graph, thread: id }) }, `${graph} / ${id}`);
