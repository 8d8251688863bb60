// The slider through history, the diff of the change under it, and the state after that change.

const LISTED_CHANGES = 5, EDITS_AT_ONCE = 30;

class StateView {
  edits = EDITS_AT_ONCE;

  constructor(changed) {
    this.stateTree = new Tree($("state"), changed);
    this.diffTree = new Tree($("diff"), changed);
    $("slider").oninput = () => this.thread.pin($("slider").valueAsNumber);
    $("previous").onclick = () => this.thread.pin(this.thread.cursor - 1);
    $("next").onclick = () => this.thread.pin(this.thread.cursor + 1);
    $("latest").onclick = () => this.thread.pin(null);
    delegate($("changes"), "click", "seq", (seq) => this.thread.pin(Number(seq)));
    delegate($("diff"), "click", "more", () => {
      this.edits += RANGE;
      changed();
    });
  }

  render(thread) {
    const { cursor, seq } = thread, replay = thread.view(), change = replay?.change(cursor);
    if (cursor !== this.cursor || thread !== this.thread) {
      this.diffTree.choices.clear();
      this.edits = EDITS_AT_ONCE;
    }
    Object.assign(this, { thread, cursor });
    Object.assign($("slider"), { max: seq, value: cursor, disabled: !seq });
    // A disabled button would drop the keyboard's focus.
    for (const [id, isOff] of [["previous", !cursor], ["next", cursor === seq], ["latest", thread.pinned === null]]) {
      $(id).setAttribute("aria-disabled", isOff);
    }
    show($("position"), thread.live && `change ${numeral(cursor)} of ${numeral(seq)}`);
    show($("changes"), changeList(thread));
    const problem = thread.pastProblem?.seq === cursor && thread.pastProblem.message;
    const isLoading = Boolean(thread.live && !replay && !problem);
    for (const id of ["state", "diff"]) $(id).setAttribute("aria-busy", isLoading);
    if (isLoading) return;
    const note = (text) => html("p", { class: "note" }, text);
    this.stateTree.mark((change?.edits ?? []).slice(0, 1000).map((edit) => edit.path));
    show($("state-at"), replay && (cursor ? `after change ${numeral(cursor)}` : "at the start"));
    show($("state"), replay ? this.stateTree.rows(replay.state) : note(problem || "This thread has no state yet."));
    show($("diff"), change ? this.diff(change) : note(problem || (cursor ? "Loading…" : seq ? "The starting state." : "No changes yet.")));
  }

  diff({ node, edits }) {
    if (!edits.length) return html("p", { class: "note" }, `${nodeLabel({ node })} changed nothing.`);
    const side = (kind, value, index) => value !== undefined &&
      html(kind, {}, this.diffTree.rows(value, [index, kind]));
    const left = edits.length - this.edits;
    return [
      edits.slice(0, this.edits).map(({ path, old, value }, index) =>
        html("div", { class: "edit" }, html("div", { class: "path" }, pathText(path)), side("del", old, index), side("ins", value, index))),
      left > 0 && html("p", {}, html("button", { class: "small", "data-more": "" }, `Show more (${numeral(left)} left)`)),
    ];
  }
}

function changeList(thread) {
  const last = Math.min(thread.seq, Math.max(LISTED_CHANGES, thread.cursor + 2)), rows = [];
  for (let seq = Math.max(1, last - LISTED_CHANGES + 1); seq <= last; seq++) {
    const change = thread.change(seq);
    const fields = new Set(change?.patch.slice(0, 200).map(({ path }) => stepsOf(path)[0]));
    rows.push(html("button", { "data-seq": seq, "aria-current": String(seq === thread.cursor) },
      html("span", { class: "seq" }, numeral(seq)),
      html("b", {}, change ? nodeLabel(change) : "…"),
      html("span", { class: "fields" }, clip([...fields].join(", "), 200))));
  }
  return rows;
}

function pathText(path) {
  const step = (key, depth) => (/^[A-Za-z_]\w*$/.test(key) ? (depth ? "." : "") + key : `[${jsonText(key, SHORT_TEXT)}]`);
  return path.map(step).join("") || "the whole state";
}
