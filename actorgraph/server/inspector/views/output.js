// What nodes emit, as it comes.

const SHOWN_OUTPUTS = 40;

function renderOutput({ outputs: { byTurn, hasGap }, live }) {
  const element = $("output"), isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
  $("output-panel").hidden = !byTurn.size;
  show($("output-count"), byTurn.size > SHOWN_OUTPUTS ? `of the latest ${SHOWN_OUTPUTS} turns` : "what nodes emit, as it comes",
    hasGap && ". Some of it did not reach this page.");
  show(element, [...byTurn].slice(-SHOWN_OUTPUTS).map(([turn, { label, texts }]) => [...texts].map(([kind, text]) =>
    html("div", { class: "emitted" },
      html("span", { title: label }, label, html("small", {}, kind)),
      html("p", { class: live.turns.get(turn)?.status === "running" && "streaming" }, text)))));
  if (isAtEnd) element.scrollTop = element.scrollHeight;
}
