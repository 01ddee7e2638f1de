// Drives a stdio server with an official TypeScript client, and prints what it saw.
import { createRequire } from "node:module";

const [kind, command, ...args] = process.argv.slice(2);
const require = createRequire(new URL("../node/", import.meta.url));
const isFirst = kind === "v1";
const base = isFirst ? "@modelcontextprotocol/sdk/client" : "@modelcontextprotocol/client";
const { Client } = require(isFirst ? `${base}/index.js` : base);
const { StdioClientTransport } = require(isFirst ? `${base}/stdio.js` : `${base}/stdio`);

const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: kind } },
);
const question = isFirst
  ? require("@modelcontextprotocol/sdk/types.js").ElicitRequestSchema
  : "elicitation/create";
client.setRequestHandler(question, async () => ({ action: "accept", content: { yes: true } }));
await client.connect(new StdioClientTransport({ command, args }));

const call = (name, args = {}, options = {}) =>
  client.callTool({ name, arguments: args }, ...(isFirst ? [undefined, options] : [options]));
const text = async (...given) => (await call(...given)).content[0].text;

const abort = new AbortController();
const spun = call("spin", {}, { signal: abort.signal, onprogress: () => abort.abort() });
const cancelled = await spun.then(() => false, () => true);
while (!(await text("stops")).includes("spin"));

console.log(JSON.stringify({
  version: client.getNegotiatedProtocolVersion?.() ?? null,
  listed: (await client.listTools()).tools.some((tool) => tool.name === "add"),
  sums: await Promise.all([1, 2, 3].map((a) => text("add", { a, b: 1 }))),
  answer: await text("delete"),
  note: (await client.readResource({ uri: "notes://a" })).contents[0].text,
  cancelled,
}));
await client.close();
