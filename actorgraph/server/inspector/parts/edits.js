// What a change wrote, as rows of a `Tree`. Each `id` tells its rows from others in the same tree.

const SHOWN_OPERATIONS = 30;

function editRow(tree, { path, old, value }, id) {
  const side = (kind, held) => held !== undefined && html(kind, {}, tree.rows(held, [id, kind]));
  return html("div", { class: "edit" }, html("div", { class: "path" }, pathText(path)), side("del", old), side("ins", value),
    old === undefined && value === undefined && html("del", {}, html("div", { class: "leaf muted" }, "removed")));
}

/** The path of a patch's operation. With no state at hand, a step of digits is taken for an index. */
const pathOf = (operation) => stepsOf(operation.path).filter((step) => step !== "-").map((step) => (/^\d+$/.test(step) ? Number(step) : step));

/** A patch has only the new values. */
function patchRows(tree, patch, id) {
  const left = patch.length - SHOWN_OPERATIONS;
  return [
    patch.slice(0, SHOWN_OPERATIONS).map((operation, index) => editRow(tree, { path: pathOf(operation), value: operation.value }, `${id} ${index}`)),
    left > 0 && note(`And ${numeral(left)} more.`),
  ];
}

/** The commits of turns in subgraphs, each closed until it is asked for. */
function innerChanges(tree, records) {
  const rows = (some) => some.map(({ patch, number, ...record }) => {
    const fields = patch ? [...new Set(patch.map((operation) => stepsOf(operation.path)[0]))].join(", ") || "no change" : "not shown";
    const summary = [html("span", { class: "name" }, nodeLabel(record)), html("span", { class: "preview" }, fields)];
    return tree.branch(`turn ${number}`, records.length <= 5, summary, () =>
      (patch?.length ? patchRows(tree, patch, `turn ${number}`) : html("div", { class: "leaf muted" }, fields)));
  });
  if (records.length <= RANGE) return rows(records);
  return Array.from({ length: Math.ceil(records.length / RANGE) }, (_, index) => {
    const some = records.slice(index * RANGE, (index + 1) * RANGE);
    return tree.branch(`turns ${some[0].number}`, false, `${numeral(index * RANGE + 1)} … ${numeral(index * RANGE + some.length)}`, () => rows(some));
  });
}
