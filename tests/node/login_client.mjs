// Log in with the official TypeScript clients: node login_client.mjs URL MODE
// It prints the URL to visit, and reads the one that the browser came back to. It then prints who
// it is after each further line, the last time with an access token that no longer works.
import { createInterface } from "node:readline";

const [url, mode, redirectUrl] = process.argv.slice(2);
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const base = "@modelcontextprotocol/sdk/client";
const sdk =
  mode === "modern"
    ? await import("@modelcontextprotocol/client")
    : { ...(await import(`${base}/index.js`)), ...(await import(`${base}/streamableHttp.js`)) };

const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadata: {
    client_name: "TypeScript",
    redirect_uris: [redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
  },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => (saved.discovery = discovery),
  redirectToAuthorization: (target) => console.log((saved.visited = target.href)),
};
const options = mode === "modern" ? { versionNegotiation: { mode: "auto" } } : {};
const newClient = () => new sdk.Client({ name: "test", version: "1" }, options);
const newTransport = () => new sdk.StreamableHTTPClientTransport(new URL(url), { authProvider });

const first = newTransport();
await newClient().connect(first).catch((error) => {
  if (!saved.visited) throw error;
});
const answer = new URL((await lines.next()).value).searchParams;
await first.finishAuth(mode === "modern" ? answer : answer.get("code"));

const client = newClient();
await client.connect(newTransport());
const whoami = async () => (await client.callTool({ name: "whoami", arguments: {} })).structuredContent;
console.log(JSON.stringify(await whoami()));
await lines.next();
const before = await whoami();
saved.tokens = { ...saved.tokens, access_token: "expired" };
console.log(JSON.stringify([before, await whoami()]));
process.exit(0);
