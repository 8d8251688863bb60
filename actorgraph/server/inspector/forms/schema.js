// Reading a JSON Schema. `root` is the document in which references are looked up.

function resolved(schema, root) {
  for (let hops = 0; schema?.$ref && hops < 20; hops++) {
    schema = stepsOf(schema.$ref).reduce((found, step) => found && own(found, step), root);
  }
  return schema && "const" in schema ? { enum: [schema.const] } : schema ?? {};
}

/** The schemas of which a value must fit one. */
const alternatives = (schema, root) => (resolved(schema, root).anyOf ?? [schema]).map((member) => resolved(member, root));

/** Every value that the schema allows, or null if they cannot be listed. */
function choicesOf(schema, root) {
  const lists = alternatives(schema, root).map((member) => member.enum ?? own({ boolean: [true, false], null: [null] }, member.type));
  return lists.every(Boolean) ? lists.flat() : null;
}

const TYPE_NAMES = { string: "text", integer: "whole number", boolean: "true or false", array: "list", object: "JSON object", null: "empty" };

function typeName(schema, root) {
  if (schema.$ref) return stepsOf(schema.$ref).at(-1);
  if (schema.anyOf) return schema.anyOf.map((member) => typeName(member, root)).join(" or ");
  if (schema.items) return `list of ${typeName(schema.items, root)}`;
  return schema.enum ? "choice" : schema.format ?? own(TYPE_NAMES, schema.type) ?? schema.type ?? "text or JSON";
}

/** The least value of the right shape, for the user to fill in. */
function blank(given, root, depth = 0) {
  const [schema] = alternatives(given, root);
  if (depth > 8) return null;
  if (schema.enum) return schema.enum[0];
  if (schema.type === "array") return (schema.prefixItems ?? []).map((item) => blank(item, root, depth + 1));
  if (schema.type !== "object") return own({ string: "", integer: 0, number: 0, boolean: false }, schema.type) ?? null;
  return Object.fromEntries((schema.required ?? []).map((key) => [key, blank(schema.properties?.[key], root, depth + 1)]));
}

/** The schema of an answer. A question has one, unless the name of the Python type that it `expects` says enough. */
function answerSchema({ schema, expects }) {
  if (schema) return schema;
  // A question in format version 1 has only the name.
  const words = /^typing\.Literal\[('[^'\\]*'(?:, '[^'\\]*')*)\]$/.exec(expects);
  if (words) return { enum: words[1].slice(1, -1).split("', '") };
  const types = { bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object" };
  return { type: own(types, /^(\w+)(\[[^|]*\])?$/.exec(expects ?? "")?.[1]) };
}
