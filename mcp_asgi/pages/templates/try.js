// A small MCP client, which calls the real endpoint.

const VERSION = "2026-07-28";
const tools = JSON.parse(page.tools);
const [choice, output, run, cancel] = ["tool", "output", "run", "cancel"].map((id) => document.getElementById(id));
let form;

function showTool() {
  const tool = tools[choice.selectedIndex];
  form = formFor(tool.inputSchema);
  document.getElementById("description").textContent = tool.description ?? "";
  document.getElementById("arguments").replaceChildren(...form.labels);
}

async function runTool(event) {
  event.preventDefault();
  const controller = new AbortController();
  cancel.onclick = () => controller.abort();
  output.replaceChildren();
  [run.disabled, cancel.hidden] = [true, false];
  try {
    showResult(await call(tools[choice.selectedIndex], await form.read(), controller.signal));
  } catch (error) {
    show(element("p", { className: "bad" }, controller.signal.aborted ? "Cancelled." : error.message));
  }
  [run.disabled, cancel.hidden] = [false, true];
}

// Call again for as long as the tool asks questions.
async function call(tool, values, signal) {
  let result = await send(tool, { name: tool.name, arguments: values }, signal);
  while (result.resultType === "input_required") {
    const inputResponses = {};
    for (const [key, request] of Object.entries(result.inputRequests ?? {})) {
      inputResponses[key] = await ask(request.params, signal);
    }
    const { requestState } = result;
    result = await send(tool, { name: tool.name, arguments: values, inputResponses, requestState }, signal);
  }
  return result;
}

async function send(tool, params, signal) {
  const _meta = {
    progressToken: "progress",
    "io.modelcontextprotocol/protocolVersion": VERSION,
    "io.modelcontextprotocol/clientCapabilities": { elicitation: { form: {}, url: {} } },
    "io.modelcontextprotocol/logLevel": "info",
  };
  const headers = {
    "Content-Type": "application/json",
    Accept: "application/json, text/event-stream",
    "MCP-Protocol-Version": VERSION,
    "Mcp-Method": "tools/call",
    "Mcp-Name": headerValue(tool.name),
    ...mirroredHeaders(tool.inputSchema, params.arguments),
    ...(await authorization()),
  };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { ...params, _meta } });
  for await (const message of messages(await fetch(page.base || "/", { method: "POST", headers, body, signal }))) {
    if (message.error) throw new Error(message.error.message);
    if (message.result) return message.result;
    showNotification(message);
  }
  throw new Error("The connection ended before the result came.");
}

// With no token, the endpoint takes the browser's cookies.
async function authorization() {
  const body = new URLSearchParams({ csrf_token: page.csrfToken });
  const response = await fetch(location.pathname, { method: "POST", body });
  if (!response.headers.get("Content-Type")?.includes("json") || !response.ok) {
    throw new Error("Your login has ended. Load this page again.");
  }
  const { token } = await response.json();
  return token ? { Authorization: `Bearer ${token}` } : {};
}

function mirroredHeaders(schema, value) {
  if (value == null) return {};
  if (schema["x-mcp-header"]) return { [`Mcp-Param-${schema["x-mcp-header"]}`]: headerValue(value) };
  const inner = Object.entries(schema.properties ?? {}).map(([name, each]) => mirroredHeaders(each, value[name]));
  return Object.assign({}, ...inner);
}

function headerValue(value) {
  const text = String(value);
  return /^[\w.-]+$/.test(text) ? text : `=?base64?${toBase64(new TextEncoder().encode(text))}?=`;
}

async function* messages(response) {
  const type = response.headers.get("Content-Type") ?? "";
  if (type.includes("json")) return yield await response.json();
  if (!type.includes("event-stream")) throw new Error(`The server answered with status ${response.status}.`);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

function ask(question, signal) {
  const fields = formFor(question.requestedSchema);
  const decline = element("button", { type: "button" }, "Decline");
  const actions = element("div", { className: "actions" }, element("button", { className: "primary" }, "Accept"), decline);
  const asking = element("form", {}, element("p", { className: "lines" }, question.message), ...fields.labels, actions);
  if (/^https?:/i.test(question.url ?? "")) {
    actions.before(element("a", { href: question.url, target: "_blank", rel: "noreferrer" }, question.url));
  }
  show(asking);
  asking.querySelector("input, select, textarea, button").focus();
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", reject);
    decline.onclick = () => resolve({ action: "decline" });
    asking.onsubmit = async (event) => {
      event.preventDefault();
      resolve({ action: "accept", content: await fields.read() });
    };
  }).finally(() => asking.remove());
}

function show(...nodes) {
  output.hidden = false;
  output.append(...nodes);
}

function showNotification({ method, params }) {
  if (method === "notifications/message") {
    const text = typeof params.data === "string" ? params.data : JSON.stringify(params.data);
    show(element("pre", { className: "muted" }, `${params.level}: ${text}`));
  } else if (method === "notifications/progress") {
    const bar = element("progress", params.total ? { max: params.total, value: params.progress } : {});
    document.getElementById("progress")?.remove();
    show(element("label", { id: "progress" }, params.message ?? "Progress", bar));
  }
}

function showResult(result) {
  const [className, title] = result.isError ? ["bad", "The tool failed"] : ["good", "Done"];
  show(element("p", {}, element("strong", { className }, title)), ...result.content.map(contentNode));
}

function contentNode(block) {
  const source = `data:${block.mimeType};base64,${block.data}`;
  if (block.type === "image") return element("img", { src: source, alt: "The tool's image" });
  if (block.resource) {
    const { uri, text, blob } = block.resource;
    const href = `data:application/octet-stream;base64,${blob ?? toBase64(new TextEncoder().encode(text))}`;
    const download = decodeURIComponent(uri.split("/").pop());
    return element("p", {}, element("a", { href, download }, `Download ${download}`));
  }
  return element("pre", {}, indented(block.text ?? JSON.stringify(block)));
}

// Text with a long number stays as it is, since parsing would round that.
function indented(text) {
  const value = /\d{16}/.test(text) ? text : parsed(text);
  return typeof value === "object" ? JSON.stringify(value, null, 2) : text;
}

choice.addEventListener("change", showTool);
document.getElementById("call").addEventListener("submit", runTool);
showTool();
