// The forms that answer questions.

const MAX_QUESTIONS = 10, BREAKPOINT = "interrupt_before";
// After an answer the next question moves to the same place, where a second click or tap must not reach it.
const SETTLE_MS = 500;

const hasExpired = ({ expires }) => expires !== null && expires <= clock.now;

function answerButtons(question, schema) {
  if (question.name === BREAKPOINT) return [["Continue", true]];
  const choices = choicesOf(schema, schema);
  const label = (choice) => (choice === true ? "Yes" : choice === false ? "No" : String(choice ?? "None"));
  return choices?.length <= 12 ? choices.map((choice) => [label(choice), choice]) : null;
}

function answerFields(schema) {
  const record = resolved(schema, schema);
  if (Object.keys(record.properties ?? {}).length) return Fields.forNew(record, schema, "Answer");
  const field = new Field("Answer", schema, schema, { isRequired: true });
  return { element: field.row, read: () => field.read() };
}

function payloadOf({ payload }) {
  const element = html("div", { class: typeof payload === "string" ? "payload" : "payload tree" });
  const draw = () => show(element, typeof payload === "string" ? payload : payload !== null && tree.rows(payload));
  const tree = new Tree(element, draw);
  draw();
  return element;
}

class QuestionForm {
  /** `origin` says where it was asked. `answer(text)` and `resume()` send the requests. */
  constructor(question, origin, { answer, resume }) {
    const { name, display, reason } = question, schema = answerSchema(question);
    const buttons = answerButtons(question, schema), fields = !buttons && answerFields(schema);
    const title = name === BREAKPOINT ? `Paused before ${nodeLabel(question)}` : name;
    this.question = question;
    this.expiry = html("p", { class: "muted" });
    this.inputs = html("div", {}, fields && fields.element);
    this.buttons = html("div", { class: "row wrap" }, (buttons ?? [["Send answer", null]]).map(([text, value], index) =>
      html("button", { class: !index && "primary", value: jsonText(value) }, text)));
    this.element = html("form", { class: "question", tabindex: -1, "aria-label": `Question: ${name}` },
      html("header", {}, html("h2", {}, title), html("span", { class: "muted grow" }, origin), fields && fields.toggle),
      reason && html("p", { class: "muted" }, `Asked again. ${reason}`),
      display && html("div", { class: "payload" }, display),
      payloadOf(question), this.expiry, this.inputs, errorPlace(), this.buttons);
    onSubmit(this.element, "answer this question", (button) =>
      (this.isExpired ? resume() : answer(fields ? fields.read() : button.value)));
  }

  render() {
    const { expires } = this.question;
    if (hasExpired(this.question) && !this.isExpired) {
      this.isExpired = this.inputs.hidden = true;
      this.buttons.replaceChildren(html("button", {}, "Go on without an answer"));
    }
    show(this.expiry, expires !== null && (this.isExpired
      ? `This question expired on ${moment(expires)}, and takes no answer.`
      : `Expires ${fromNow(expires)}, on ${moment(expires)}.`));
  }
}

/** A form stays in the page for as long as its question is open, so that what was typed stays too. */
class QuestionsView {
  forms = new Map();
  settledAt = 0;

  constructor(element) {
    this.list = element.appendChild(html("div", { class: "stack" }));
    this.more = element.appendChild(note());
    element.addEventListener("click", (event) => {
      const isStray = event.detail > 1 || (event.detail === 1 && performance.now() < this.settledAt);
      if (isStray && event.target.matches("button:not([type=button])")) event.preventDefault();
    });
  }

  /** Each of `open` has a `question`, its `origin`, and its `thread`, which has `url`, `post` and `answered`. */
  render(open) {
    const wanted = new Map(open.map((each) => [`${each.thread.url} ${each.question.id}`, each]));
    for (const [key, form] of this.forms) if (!wanted.has(key)) this.remove(key, form.element);
    for (const [key, each] of wanted) {
      if (this.forms.size >= MAX_QUESTIONS) break;
      if (!this.forms.has(key)) this.add(key, each);
    }
    for (const form of this.forms.values()) form.render();
    const left = wanted.size - this.forms.size;
    show(this.more, left > 0 && `${counted(left, "more question")} will appear as you answer these.`);
  }

  add(key, { question, origin, thread }) {
    const form = new QuestionForm(question, origin, {
      resume: () => thread.post("resume"),
      answer: async (value) => {
        await thread.post("answers", `{"id": ${JSON.stringify(question.id)}, "value": ${value}}`);
        thread.answered(question.id);
      },
    });
    this.forms.set(key, form);
    this.list.append(form.element);
  }

  /** The focus goes to the next question as a whole, and never to one of its buttons. */
  remove(key, element) {
    if (element.contains(document.activeElement)) (element.nextElementSibling ?? element.previousElementSibling ?? $("title")).focus();
    element.remove();
    this.forms.delete(key);
    this.settledAt = performance.now() + SETTLE_MS;
  }
}
