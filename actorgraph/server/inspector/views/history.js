// The slider through history, the diff of the change under it, and the state after that change.

const LISTED_CHANGES = 5, EDITS_AT_ONCE = 30;

class HistoryView {
  edits = EDITS_AT_ONCE;

  constructor(changed, forkAt) {
    this.stateTree = new Tree($("state"), changed);
    this.diffTree = new Tree($("diff"), changed);
    $("slider").oninput = () => this.changes.pin($("slider").valueAsNumber);
    $("previous").onclick = () => this.changes?.pin(this.changes.cursor - 1);
    $("next").onclick = () => this.changes?.pin(this.changes.cursor + 1);
    $("latest").onclick = () => this.changes?.pin(null);
    $("run-from").onclick = () => forkAt(this.changes.cursor);
    delegate($("changes"), "click", "seq", (seq) => this.changes.pin(Number(seq)));
    delegate($("diff"), "click", "more", () => {
      this.edits += RANGE;
      changed();
    });
  }

  render({ changes, records }) {
    const { cursor = 0, seq = 0 } = changes ?? {}, replay = changes?.view(), change = replay?.change(cursor);
    if (cursor !== this.cursor || changes !== this.changes) {
      this.diffTree.choices.clear();
      this.edits = EDITS_AT_ONCE;
    }
    Object.assign(this, { changes, cursor });
    this.renderControls(cursor, seq);
    const problem = changes?.problem?.seq === cursor && changes.problem.message;
    const isLoading = Boolean(changes && !replay && !problem);
    for (const id of ["state", "diff"]) $(id).setAttribute("aria-busy", isLoading);
    if (isLoading) return;
    this.stateTree.mark((change?.edits ?? []).slice(0, 1000).map((edit) => edit.path));
    show($("state-at"), replay && (cursor ? `after change ${numeral(cursor)}` : "at the start"));
    show($("state"), replay ? this.stateTree.rows(replay.state) : note(problem || "This thread has no state yet."));
    show($("diff"), change
      ? [this.diff(change), this.inside(change, records)]
      : note(problem || (cursor ? "Loading…" : seq ? "The starting state." : "No changes yet.")));
  }

  renderControls(cursor, seq) {
    Object.assign($("slider"), { max: seq, value: cursor, disabled: !seq });
    // A disabled button would drop the keyboard's focus.
    for (const [id, isOff] of [["previous", !cursor], ["next", cursor === seq], ["latest", cursor === seq]]) {
      $(id).setAttribute("aria-disabled", isOff);
    }
    $("run-from").hidden = !this.changes;
    show($("position"), this.changes && `change ${numeral(cursor)} of ${numeral(seq)}`);
    show($("changes"), this.changes && changeList(this.changes));
  }

  diff({ node, edits }) {
    if (!edits.length) return note(`${nodeLabel({ node })} changed nothing.`);
    const left = edits.length - this.edits;
    return [
      edits.slice(0, this.edits).map((edit, index) => editRow(this.diffTree, edit, index)),
      left > 0 && html("p", {}, html("button", { class: "small", "data-more": "" }, `Show more (${numeral(left)} left)`)),
    ];
  }

  /** If a subgraph made this change, the changes within it. */
  inside({ seq }, records) {
    const maker = records.all.findLast((record) => record.seq === seq && !record.path.length);
    const inner = maker ? records.inside(maker).filter((record) => record.seq !== null) : [];
    return inner.length > 0 && [html("h3", {}, `Inside ${maker.node}`), innerChanges(this.diffTree, inner)];
  }
}

function changeList(changes) {
  const last = Math.min(changes.seq, Math.max(LISTED_CHANGES, changes.cursor + 2)), rows = [];
  for (let seq = Math.max(1, last - LISTED_CHANGES + 1); seq <= last; seq++) {
    const change = changes.get(seq);
    const fields = new Set(change?.patch.slice(0, 200).map(({ path }) => stepsOf(path)[0]));
    rows.push(html("button", { "data-seq": seq, "aria-current": String(seq === changes.cursor) },
      html("span", { class: "seq" }, numeral(seq)),
      html("b", {}, change ? nodeLabel(change) : "…"),
      html("span", { class: "fields" }, clip([...fields].join(", "), 200))));
  }
  return rows;
}
