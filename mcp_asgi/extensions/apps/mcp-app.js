// The page's side of MCP Apps: JSON-RPC with the client, over postMessage.
window.mcp = (() => {
  const root = document.documentElement;
  const waiting = new Map();
  let lastId = 0;
  let handlers = {};

  // The sandbox's origin is the client's choice, so the parent is known only as a window.
  const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  const notify = (method, params = {}) => send({ method, params });

  const request = (method, params = {}) =>
    new Promise((resolve, reject) => {
      waiting.set(++lastId, { resolve, reject });
      send({ id: lastId, method, params });
    });

  const errorOf = (result) =>
    new Error((result.content ?? []).map((block) => block.text ?? "").join("\n") || "It failed.");

  async function call(name, args = {}) {
    const result = await request("tools/call", { name: mcp.prefix + name, arguments: args });
    if (result.isError) throw errorOf(result);
    return result.structuredContent ?? result;
  }

  function applyContext(changes = {}) {
    Object.assign(mcp.context, changes);
    if (changes.theme) root.dataset.theme = root.style.colorScheme = changes.theme;
    for (const [name, value] of Object.entries(changes.styles?.variables ?? {})) {
      root.style.setProperty(name, value ?? "");
    }
    handlers.oncontext?.(mcp.context);
  }

  const notifications = new Map(Object.entries({
    "ui/notifications/host-context-changed": applyContext,
    "ui/notifications/tool-input": (params) => handlers.oninput?.(params.arguments ?? {}),
    "ui/notifications/tool-cancelled": (params) =>
      handlers.onerror?.(new Error(params.reason || "The call was cancelled.")),
    "ui/notifications/tool-result": (result) =>
      result.isError
        ? handlers.onerror?.(errorOf(result))
        : handlers.onresult?.(result.structuredContent ?? result, result),
  }));

  function receive({ source, data }) {
    if (source !== parent || data?.jsonrpc !== "2.0") return;
    const { id, method, params, result, error } = data;
    if (method === undefined) {
      if (error) waiting.get(id)?.reject(new Error(error.message));
      else waiting.get(id)?.resolve(result);
      waiting.delete(id);
    } else if (id === undefined) {
      notifications.get(method)?.(params ?? {});
    } else if (method === "ping" || method === "ui/resource-teardown") {
      send({ id, result: {} });
    } else {
      send({ id, error: { code: -32601, message: "Method not found" } });
    }
  }

  function reportHeight() {
    const height = Math.ceil(root.getBoundingClientRect().height);
    notify("ui/notifications/size-changed", { height });
  }

  async function connect(given = {}) {
    handlers = given;
    addEventListener("message", receive);
    const answer = await request("ui/initialize", {
      protocolVersion: "2026-01-26",
      appInfo: { name: document.title || "app", version: "1" },
      appCapabilities: handlers.capabilities ?? {},
    });
    applyContext(answer.hostContext);
    notify("ui/notifications/initialized");
    new ResizeObserver(reportHeight).observe(root);
    return answer;
  }

  return { connect, call, request, context: {}, prefix: "" };
})();
