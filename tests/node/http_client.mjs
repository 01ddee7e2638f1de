// Use a test site through the official TypeScript clients: node http_client.mjs URL MODE COOKIE
const [url, mode, cookie] = process.argv.slice(2);
const options = { requestInit: { headers: { cookie } } };
const info = { name: "test", version: "1" };
const capabilities = { elicitation: { form: {} } };
const uri = `orders://${process.pid}`;
const yes = async () => ({ action: "accept", content: { yes: true } });

let heard;
const update = new Promise((resolve) => (heard = (message) => resolve(message.params.uri)));
let client, transport, call;

if (mode === "modern") {
  const sdk = await import("@modelcontextprotocol/client");
  client = new sdk.Client(info, { capabilities, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler("elicitation/create", yes);
  client.setNotificationHandler("notifications/resources/updated", heard);
  transport = new sdk.StreamableHTTPClientTransport(new URL(url), options);
  call = (name, args, extra) => client.callTool({ name, arguments: args }, extra);
} else {
  const base = "@modelcontextprotocol/sdk";
  const types = await import(`${base}/types.js`);
  client = new (await import(`${base}/client/index.js`)).Client(info, { capabilities });
  client.setRequestHandler(types.ElicitRequestSchema, yes);
  client.setNotificationHandler(types.ResourceUpdatedNotificationSchema, heard);
  const { SSEClientTransport } = await import(`${base}/client/sse.js`);
  const { StreamableHTTPClientTransport } = await import(`${base}/client/streamableHttp.js`);
  transport =
    mode === "sse"
      ? new SSEClientTransport(new URL(`${url}/sse`), options)
      : new StreamableHTTPClientTransport(new URL(url), options);
  call = (name, args, extra) => client.callTool({ name, arguments: args }, undefined, extra);
}

await client.connect(transport);
await client.listTools();
const callers = [];
for (let n = 0; n < 4; n++) callers.push((await call("whoami", {})).structuredContent);
const progress = [];
await call("chatter", { count: 3, pause: 0.05 }, { onprogress: (p) => progress.push(p.progress) });
const refund = (await call("refund", { tag: "typescript" })).structuredContent;
if (mode === "modern") await client.listen({ resourceSubscriptions: [uri] });
else await client.subscribeResource({ uri });
await call("touch", { uri });

const seen = {
  users: [...new Set(callers.map((each) => each.user))],
  workers: new Set(callers.map((each) => each.pid)).size,
  progress,
  sure: refund.sure,
  updated: (await update) === uri,
};
console.log(JSON.stringify(seen));
await client.close();
