// One value of a form.
//
// Values travel as JSON text, as typed: a trip through JavaScript's numbers would round large integers.

const errorPlace = () => html("p", { class: "error", role: "alert" });

/** An error that belongs beside a field. */
class FieldError extends Error {
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

class Field {
  /** `initial` is the value that it starts with. Without one, a required list or record starts as an outline. */
  constructor(name, schema, root, { initial, isRequired = false, placeholder = null } = {}) {
    const types = alternatives(schema, root).map(({ type, enum: values }) => (values ? typeof values[0] : type));
    Object.assign(this, { name, isRequired, types: types.filter((type) => type !== "null"), isNullable: types.includes("null") });
    this.choices = choicesOf(schema, root);
    this.isText = !this.choices && this.types.includes("string");
    if (initial === undefined && isRequired && types.every((type) => ["array", "object"].includes(type))) initial = blank(schema, root);
    this.element = this.choices ? this.menu(initial) : this.box(initial, placeholder);
    this.element.ariaLabel = name;
    this.untouched = this.element.value;
    this.error = errorPlace();
    const hint = html("small", {}, typeName(schema, root), isRequired && !this.isNullable && ", required");
    this.row = html("div", { class: "field" }, html("label", {}, html("span", {}, html("b", {}, name), hint), this.element), this.error);
  }

  menu(initial) {
    const element = html("select", {}, initial === undefined && html("option", { value: "" }),
      this.choices.map((choice) => html("option", { value: jsonText(choice) }, String(choice ?? "none"))));
    if (initial !== undefined) element.value = jsonText(initial);
    return element;
  }

  box(initial, placeholder) {
    const element = html("textarea", { rows: 1, class: !this.isText && "code", spellcheck: "false", placeholder });
    const isEmpty = initial === undefined || (initial === null && (this.isNullable || this.isText));
    element.value = isEmpty ? "" : this.isText && typeof initial === "string" ? initial : indentedJson(initial);
    return element;
  }

  get isEmpty() {
    return !this.element.value.trim();
  }

  get isEdited() {
    return this.element.value !== this.untouched;
  }

  /** The value as JSON text. Throws a `FieldError`. */
  read() {
    const text = this.element.value;
    if (this.isEmpty && this.isNullable) return "null";
    if (this.isEmpty && (this.isRequired || !this.isText)) throw new FieldError(this, this.choices ? "Choose a value." : "Fill this in.");
    let value;
    try {
      value = JSON.parse(text);
    } catch (error) {
      if (this.isText || (this.types.includes(undefined) && !/^\s*["[{]/.test(text))) return JSON.stringify(text);
      if (!this.isNumber) throw new FieldError(this, `This is not JSON. ${error.message}`);
    }
    if (this.isNumber && typeof value !== "number") throw new FieldError(this, "Give a number, such as 42.");
    return this.isText && !this.takesAsOtherThanText(value) ? JSON.stringify(text) : text;
  }

  get isNumber() {
    return !this.choices && this.types.every((type) => ["integer", "number"].includes(type));
  }

  /** So 42 is a number in a field of `str | int`, and text in one of `str | None`. */
  takesAsOtherThanText(value) {
    if (value === null || typeof value === "string") return false;
    return this.types.includes(Array.isArray(value) ? "array" : typeof value) || (Number.isInteger(value) && this.types.includes("integer"));
  }
}
