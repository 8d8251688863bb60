// What a thread waits for besides answers, and the form that sends it a signal.

const SHOWN_WAITS = 10;

function waitText({ name, due, for_signal: isForSignal }) {
  const time = due !== null && `${moment(due)} (${due > clock.now ? fromNow(due) : "now due"})`;
  if (!isForSignal) return `sleeps until ${time}, for “${name}”`;
  return `waits for the signal “${name}”${time ? `, at most until ${time}` : ""}`;
}

class WaitsView {
  render(thread, wantsSignal) {
    const { waits } = thread, left = waits.length - SHOWN_WAITS;
    const names = [...new Set(waits.filter((wait) => wait.for_signal).map(({ name }) => name))];
    if (thread !== this.thread) $("signal").replaceChildren(this.signalForm((this.thread = thread)));
    if (names.length && !this.name.isEdited) this.name.untouched = this.name.element.value = names[0];
    $("signal").hidden = !names.length && !wantsSignal;
    $("waits-panel").hidden = !waits.length && $("signal").hidden;
    show($("waits-title"), waits.length ? "Waiting" : "Send a signal");
    show($("waits"), waits.slice(0, SHOWN_WAITS).map((wait) => html("p", {}, html("b", {}, nodeLabel(wait)), ` ${waitText(wait)}.`)),
      left > 0 && html("p", { class: "muted" }, `And ${numeral(left)} more.`));
  }

  signalForm(thread) {
    const name = (this.name = new Field("Signal", { type: "string" }, {}, { isRequired: true }));
    const value = new Field("Value", {}, {}, { placeholder: "none" }), sent = html("span", { class: "muted", role: "status" });
    const form = html("form", {}, html("div", {}, name.row, value.row), errorPlace(),
      html("div", { class: "row" }, html("button", { class: "primary" }, "Send signal"), sent));
    form.oninput = () => show(sent);
    onSubmit(form, "send this thread a signal", async () => {
      await thread.post("signals", `{"name": ${name.read()}, "value": ${value.isEmpty ? "null" : value.read()}}`);
      value.element.value = "";
      show(sent, "Sent. The thread keeps it until a node receives it.");
    });
    // The first click empties the form, so the second of a double click would send another signal with no value.
    form.onclick = (event) => event.detail > 1 && event.target.matches("button") && event.preventDefault();
    return form;
  }

  focus() {
    this.name.element.focus();
  }
}
