// Make a form from a JSON schema. All text goes in as text, and never as markup.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Return the fields of an object's schema, and a function that reads their values.
function formFor(schema) {
  const fields = Object.entries(schema?.properties ?? {}).map(([name, property]) => {
    const required = (schema.required ?? []).includes(name);
    const { input, read } = controlFor(property, required);
    const hint = element("small", {}, property.description ?? "");
    const title = (property.title ?? name) + (required ? "" : " (optional)");
    input.name = name;
    input.required = required && input.type !== "checkbox";
    return { name, read, label: element("label", {}, title, input, hint) };
  });
  async function read() {
    const pairs = await Promise.all(fields.map(async (field) => [field.name, await field.read()]));
    return Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
  }
  return { labels: fields.map((field) => field.label), read };
}

function controlFor(schema, required) {
  const type = [schema.type].flat().find((each) => each !== "null");
  const choices = schema.enum ?? schema.oneOf?.map((each) => each.const);
  if (choices?.every((each) => each !== undefined)) return selectFor(choices);
  if (type === "boolean" && !required) return selectFor([true, false]);
  if (type === "boolean") return control({ type: "checkbox" }, (input) => input.checked);
  if (schema.properties?.base64) return control({ type: "file" }, (input) => upload(input.files[0]));
  const placeholder = schema.default == null ? "" : JSON.stringify(schema.default);
  if (type === "integer" || type === "number") {
    const step = type === "integer" ? "1" : "any";
    return control({ type: "number", step, placeholder }, (input) => parsed(input.value));
  }
  if (type === "string") return control({ placeholder }, (input) => input.value || undefined);
  const input = element("textarea", { rows: 3, placeholder: placeholder || "JSON" });
  return { input, read: () => parsed(input.value) };
}

function control(properties, read) {
  const input = element("input", properties);
  return { input, read: () => read(input) };
}

function selectFor(choices) {
  const options = choices.map((choice) => element("option", {}, String(choice)));
  const input = element("select", {}, element("option", { value: "" }), ...options);
  return { input, read: () => choices[input.selectedIndex - 1] };
}

// What is not JSON goes as text, and the server says what is wrong with it.
function parsed(text) {
  if (/^\d{16,}$/.test(text)) return text; // JavaScript would round such an id.
  try {
    return text.trim() ? JSON.parse(text) : undefined;
  } catch {
    return text;
  }
}

async function upload(file) {
  if (!file) return undefined;
  const bytes = new Uint8Array(await file.arrayBuffer());
  return { name: file.name, content_type: file.type, base64: toBase64(bytes) };
}

function toBase64(bytes) {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}
