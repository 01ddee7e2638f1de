// The official TypeScript SDK, in the fastest set-up that we have found: its low-level Server,
// schemas made once, no output validation, and a body that Hono's Node adapter has parsed.
import { serve } from "@hono/node-server";
import { createMcpHandler, Server } from "@modelcontextprotocol/server";
import * as z from "zod";

const NAMES = { ascii: "Product", unicode: "L’été à 5° 商品" };
const built = new Map();

// The same rows as those of benchmarks/apps/shapes.py.
function rows({ count, script }) {
  const key = `${count} ${script}`;
  if (!built.has(key)) {
    const row = (_, n) => ({
      id: n,
      name: `${NAMES[script]} ${n}`,
      price: (n * 137 + 1) / 100,
      weight: n % 10 === 0 ? null : (n * 31 + 7) / 1000,
      in_stock: n % 2 === 0,
    });
    built.set(key, Array.from({ length: count }, row));
  }
  return built.get(key);
}

async function progress({ steps }, { mcpReq }) {
  for (let step = 1; step <= steps; step++) {
    const params = { progressToken: mcpReq._meta.progressToken, progress: step, total: steps };
    await mcpReq.notify({ method: "notifications/progress", params });
    await new Promise(setImmediate);
  }
  return steps;
}

const numbers = z.object({ a: z.int(), b: z.int() });
const file = z.object({ name: z.string(), base64: z.string() });
const tools = {
  add_async: [numbers, ({ a, b }) => a + b],
  dataclasses: [z.object({ count: z.int(), script: z.string() }), rows],
  progress: [z.object({ steps: z.int() }), progress],
  upload: [z.object({ file }), ({ file }) => Buffer.from(file.base64, "base64").length],
};

const search = numbers.extend({
  query: z.string().default(""),
  order: z.enum(["up", "down"]).default("up"),
});
const int = { type: "integer" };
const listed = Array.from({ length: 200 }, (_, n) => ({
  name: `tool_${String(n).padStart(4, "0")}`,
  description: "Search the catalogue, and count what matches.",
  inputSchema: {
    type: "object",
    properties: { ...z.toJSONSchema(search).properties, a: int, b: int },
    required: ["a", "b"],
  },
  outputSchema: { type: "object", properties: { result: int }, required: ["result"] },
}));

async function call({ params }, context) {
  const [schema, run] = tools[params.name];
  const result = await run(schema.parse(params.arguments), context);
  const content = [{ type: "text", text: JSON.stringify(result) }];
  return { content, structuredContent: { result } };
}

// The SDK needs a new server for each request.
const handler = createMcpHandler(() => {
  const server = new Server({ name: "bench", version: "0" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/call", call);
  server.setRequestHandler("tools/list", () => ({ tools: listed }));
  return server;
});

serve({
  hostname: "127.0.0.1",
  port: Number(process.argv[2]),
  fetch: async (request) => handler.fetch(request, { parsedBody: await request.json() }),
});
