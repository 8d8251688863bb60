// The subgraphs that have not finished: their states, and the changes that they have not yet handed back.

const SHOWN_SUBGRAPHS = 20;

class SubgraphsView {
  constructor(changed) {
    this.tree = new Tree($("subgraphs"), changed);
  }

  render({ subgraphs, records }) {
    $("subgraphs-panel").hidden = !subgraphs.length;
    if (!subgraphs.length) return;
    const left = subgraphs.length - SHOWN_SUBGRAPHS, inner = unfinishedChanges(records);
    show($("subgraphs"),
      subgraphs.slice(0, SHOWN_SUBGRAPHS).map(({ path, next, state }, index) => [
        html("h3", {}, path.join(" › "), html("small", {}, `at ${listed([...new Set(next)])}`)),
        state === null ? note("The server does not show the state of a graph that a node runs.") : this.tree.rows(state, [index]),
      ]),
      left > 0 && note(`And ${counted(left, "more subgraph")}.`),
      inner.length > 0 && [html("h3", {}, "Changes so far"), innerChanges(this.tree, inner)]);
  }
}

function unfinishedChanges({ all, lastOf }) {
  const hasEnded = (record) => ["done", "skipped", "handled", "cancelled"].includes(lastOf.get(record.turn.split(".")[0])?.status);
  return all.filter((record) => record.path.length && record.seq !== null && !isUnderCtxRun(record) && !hasEnded(record));
}
