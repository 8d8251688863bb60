// The forms that start a run and answer a question.
//
// Values travel as JSON text, as typed: a trip through JavaScript's numbers would round large integers.

const MAX_QUESTIONS = 10;

function checkedJson(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`This is not JSON. ${error.message}`);
  }
  return text;
}

/** Follow references to what a schema says of a value. */
function resolved(schema, root) {
  for (let hops = 0; schema?.$ref && hops < 20; hops++) {
    schema = stepsOf(schema.$ref).reduce((found, step) => found && own(found, step), root);
  }
  return schema ?? {};
}

function typeName(schema, root) {
  if (schema.$ref) return stepsOf(schema.$ref).at(-1);
  if (schema.anyOf) return schema.anyOf.map((member) => typeName(member, root)).join(" or ");
  if (schema.items) return `array of ${typeName(schema.items, root)}`;
  return schema.enum ? "choice" : schema.format ?? schema.type ?? "any";
}

/** The least value of the right shape, for the user to fill in. */
function blank(given, root, depth = 0) {
  const schema = resolved(given, root);
  if (depth > 8) return null;
  if (schema.enum) return schema.enum[0];
  if (schema.anyOf) return blank(schema.anyOf[0], root, depth + 1);
  if (schema.type === "array") return (schema.prefixItems ?? []).map((item) => blank(item, root, depth + 1));
  if (schema.type !== "object") return own({ string: "", integer: 0, number: 0, boolean: false }, schema.type) ?? null;
  return Object.fromEntries((schema.required ?? []).map((key) => [key, blank(schema.properties?.[key], root, depth + 1)]));
}

/** A control for a value of this schema. `read` gives its JSON text, or throws. `initial` may be undefined. */
function controlFor(schema, initial) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  const isText = schema.type === "string", isNumber = ["integer", "number"].includes(schema.type);
  const element = choices
    ? html("select", {}, initial === undefined && html("option", { value: "" }),
      choices.map((choice) => html("option", { value: jsonText(choice) }, String(choice))))
    : html(isNumber ? "input" : "textarea", { rows: 1, class: !isText && "code", spellcheck: "false", autocomplete: "off" });
  if (initial !== undefined) element.value = isText && !choices ? initial ?? "" : jsonText(initial);
  const read = () => {
    if (isText && !choices) return JSON.stringify(element.value);
    if (!element.value.trim()) throw new Error("Give a value.");
    if (isNumber && !/^\s*-?\d+(\.\d+)?([eE][-+]?\d+)?\s*$/.test(element.value)) throw new Error("Give a number, such as 42.");
    return checkedJson(element.value);
  };
  return { element, read };
}

/** Call `send` on submit, one at a time, and show what it throws beside the field that `placeOf` names. */
function onSubmit(form, send, placeOf = () => null) {
  const general = form.querySelector(":scope > .error");
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit(form.querySelector(".primary"));
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    for (const place of form.querySelectorAll(".error")) show(place);
    for (const control of form.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
    try {
      await send(event.submitter);
    } catch (error) {
      const field = placeOf(error);
      show(field?.error ?? general, error.message);
      field?.element.setAttribute("aria-invalid", "true");
      field?.element.focus();
    }
    form.ariaBusy = "false";
  };
}

const errorPlace = () => html("p", { class: "error", role: "alert" });

/** A later input is an update, so its form starts empty: a default that was sent again would change the state. */
class RunForm {
  constructor(schema, thread, started) {
    const isFirst = thread.live === null;
    this.fields = Object.entries(schema.properties ?? {}).map(([name, given]) => fieldFor(name, given, schema, isFirst));
    this.raw = { ...controlFor({}, {}), error: errorPlace() };
    this.raw.element.ariaLabel = "Input as JSON";
    this.asJson = html("input", { type: "checkbox" });
    this.discard = html("input", { type: "checkbox" });
    this.discardRow = html("label", { class: "check" }, this.discard, "Discard the unfinished work");
    const fieldset = html("div", {}, this.fields.map((field) => field.row));
    const rawset = html("div", { class: "field raw" }, this.raw.element, this.raw.error);
    this.element = html("form", {},
      html("header", {}, html("h2", { class: "grow" }, "Start a run"),
        this.fields.length > 0 && html("label", { class: "check" }, this.asJson, "as JSON")),
      !isFirst && html("p", { class: "muted" }, "This input updates the state. Empty fields are left as they are."),
      fieldset, rawset, errorPlace(),
      html("div", { class: "row" }, html("button", { class: "primary" }, "Start run"), this.discardRow));
    this.asJson.checked = !this.fields.length;
    this.asJson.onchange = () => {
      if (this.asJson.checked && !this.raw.isEdited) this.raw.element.value = this.input({ draft: true });
      [fieldset.hidden, rawset.hidden] = [this.asJson.checked, !this.asJson.checked];
    };
    this.asJson.onchange();
    this.raw.element.oninput = () => (this.raw.isEdited = true);
    onSubmit(this.element, async () => {
      const input = this.asJson.checked ? this.raw.read() : this.input();
      await thread.post("runs", `{"input": ${input}, "discard": ${this.discard.checked && !this.discardRow.hidden}}`);
      started();
    }, (error) => (this.asJson.checked ? this.raw : this.fields.find((field) => field.name === error.path?.[0])));
  }

  /** The required fields, and those that the user changed. A draft takes even what is not yet JSON. */
  input({ draft = false } = {}) {
    const members = this.fields.filter((field) => field.isSent()).map(({ name, read, element }) => {
      try {
        return `  ${JSON.stringify(name)}: ${read()}`;
      } catch (error) {
        if (draft) return `  ${JSON.stringify(name)}: ${element.value || "null"}`;
        throw Object.assign(error, { path: [name] });
      }
    });
    return members.length ? `{\n${members.join(",\n")}\n}` : "{}";
  }
}

function fieldFor(name, given, root, isFirst) {
  const schema = resolved(given, root), isRequired = isFirst && root.required.includes(name);
  const initial = isRequired ? blank(given, root) : isFirst ? given.default : undefined;
  const { element, read } = controlFor(schema, initial), error = errorPlace(), untouched = element.value;
  element.placeholder = isFirst && schema.type === "string" ? "" : isFirst ? "default" : "unchanged";
  const isSent = () => isRequired || (element.value !== untouched && (element.value !== "" || schema.type === "string"));
  const caption = html("span", {}, html("b", {}, name), html("small", {}, typeName(given, root), isRequired && ", required"));
  element.ariaLabel = name;
  return { name, element, read, error, isSent, row: html("div", { class: "field" }, html("label", {}, caption, element), error) };
}

/** The schema of an answer, from the Python name of its type. */
function answerSchema(expects) {
  const words = /^typing\.Literal\[('[^'\\]*'(?:, '[^'\\]*')*)\]$/.exec(expects);
  if (words) return { enum: words[1].slice(1, -1).split("', '") };
  const types = { bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object" };
  return { type: own(types, /^(\w+)(\[[^|]*\])?$/.exec(expects ?? "")?.[1]) };
}

function answerButtons({ name }, schema) {
  if (name === "interrupt_before") return [["Continue", true]];
  return schema.type === "boolean" ? [["Yes", true], ["No", false]] : schema.enum?.map((word) => [word, word]);
}

function questionForm(question, thread) {
  const { id, name, payload, expects, expires, display, reason } = question, schema = answerSchema(expects);
  const buttons = answerButtons(question, schema);
  const control = !buttons && controlFor(schema, ["array", "object"].includes(schema.type) ? blank(schema) : undefined);
  const details = html("div", { class: typeof payload === "string" ? "payload" : "payload tree" });
  const draw = () => show(details, typeof payload === "string" ? payload : payload !== null && tree.rows(payload));
  const tree = new Tree(details, draw);
  draw();
  const hint = [expects, !["string", "integer", "number"].includes(schema.type) && "as JSON"].filter(Boolean).join(", ");
  const form = html("form", { class: "question", "aria-label": `Question: ${name}` },
    html("header", {}, html("h2", {}, name), html("span", { class: "muted" }, `asked by ${nodeLabel(question)}`)),
    reason && html("p", { class: "muted" }, `Asked again. ${reason}`),
    display && html("div", { class: "payload" }, display),
    details,
    expires !== null && html("p", { class: "muted" }, `Expires ${new Date(typeof expires === "number" ? expires * 1000 : expires).toLocaleString()}`),
    control && html("div", { class: "field" }, html("label", {}, html("span", {}, html("b", {}, "Answer"), html("small", {}, hint)), control.element)),
    errorPlace(),
    html("div", { class: "row wrap" }, (buttons ?? [["Send answer", null]]).map(([text, value], index) =>
      html("button", { class: !index && "primary", value: jsonText(value) }, text))));
  onSubmit(form, async (button) => {
    await thread.post("answers", `{"id": ${JSON.stringify(id)}, "value": ${control ? control.read() : button.value}}`);
    thread.questions.delete(id);
    thread.changed();
  });
  return form;
}

/** A form stays in the page for as long as its question is open, so that what was typed stays too. */
class QuestionsView {
  forms = new Map();

  render(thread) {
    for (const [id, form] of this.forms) {
      if (thread === this.thread && thread.questions.has(id)) continue;
      form.remove();
      this.forms.delete(id);
    }
    this.thread = thread;
    for (const [id, question] of thread.questions) {
      if (this.forms.size >= MAX_QUESTIONS) break;
      if (!this.forms.has(id)) this.forms.set(id, $("questions").appendChild(questionForm(question, thread)));
    }
    const left = thread.questions.size - this.forms.size;
    show($("more-questions"), left > 0 && `${counted(left, "more question")} will appear as you answer these.`);
  }
}
