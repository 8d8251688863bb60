// The fields of a record: an input, an answer or an edit. They can also be written as one JSON object.

class Fields {
  /** A whole record. Fields that are left alone keep their defaults. */
  static forNew(schema, root, label) {
    return new Fields(label, Object.entries(schema.properties ?? {}).map(([name, given]) => {
      const isRequired = (schema.required ?? []).includes(name);
      const placeholder = isRequired || "default" in given ? null : "default";
      return new Field(name, given, root, { initial: given.default, isRequired, placeholder });
    }), (field) => field.isRequired || (field.isEdited && (!field.isEmpty || field.isText || field.isNullable)));
  }

  /** An update starts empty: a default that was sent again would change the state. */
  static forUpdate(schema, label) {
    const fields = Object.entries(schema.properties ?? {}).map(([name, given]) => new Field(name, given, schema, { placeholder: "unchanged" }));
    return new Fields(label, fields, (field) => field.element.value !== "" && (field.isText || !field.isEmpty));
  }

  /** The values of a state, of which only those that are changed are sent. */
  static forEdit(schema, state, label) {
    const ofValue = (value) => ({ type: typeof value === "string" ? "string" : undefined });
    const properties = Object.keys(schema.properties ?? {}).length || schema.additionalProperties === false
      ? Object.entries(schema.properties ?? {})
      : Object.entries(state).map(([name, value]) => [name, ofValue(value)]);
    return new Fields(label, properties.map(([name, given]) => new Field(name, given, schema, { initial: own(state, name) })), (field) => field.isEdited);
  }

  constructor(label, fields, isSent) {
    Object.assign(this, { fields, isSent });
    this.raw = new Field(`${label} as JSON`, { type: "object" }, {}, { initial: {} });
    this.raw.row.classList.add("raw");
    this.asJson = html("input", { type: "checkbox" });
    this.toggle = html("label", { class: "check", hidden: fields.length ? null : "" }, this.asJson, "as JSON");
    const rows = html("div", {}, fields.map((field) => field.row));
    this.element = html("div", {}, rows, this.raw.row);
    this.asJson.checked = !fields.length;
    this.asJson.onchange = () => {
      if (this.asJson.checked && !this.raw.isEdited) this.raw.untouched = this.raw.element.value = this.draft();
      [rows.hidden, this.raw.row.hidden] = [this.asJson.checked, !this.asJson.checked];
    };
    this.asJson.onchange();
  }

  /** The record as JSON text. Throws a `FieldError`. */
  read() {
    return this.asJson.checked ? this.raw.read() : this.joined((field) => field.read());
  }

  /** As `read`, but it takes even what is not yet valid. */
  draft() {
    return this.joined((field) => {
      try {
        return field.read();
      } catch {
        return field.element.value || (field.isText ? '""' : "null");
      }
    });
  }

  joined(textOf) {
    const members = this.fields.filter(this.isSent).map((field) => `  ${JSON.stringify(field.name)}: ${textOf(field)}`);
    return members.length ? `{\n${members.join(",\n")}\n}` : "{}";
  }

  /** The field that the server's refusal is about, if any. */
  blamed(error) {
    if (!error.path) return null;
    return this.asJson.checked ? this.raw : this.fields.find((field) => field.name === error.path[0]);
  }

  focus() {
    (this.asJson.checked ? this.raw : this.fields[0]).element.focus();
  }
}
