// The official TypeScript client on stdio. Arguments: a protocol version, then a command.
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [version, command, ...args] = process.argv.slice(2);
const client = new Client(
  { name: "test", version: "1" },
  {
    capabilities: { elicitation: { form: {} } },
    versionNegotiation: { mode: version < "2026" ? "legacy" : { pin: version } },
  },
);
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ts" } }));
await client.connect(new StdioClientTransport({ command, args }));

const progress = [];
const onprogress = (report) => report.message?.includes("input") || progress.push(report.progress);
const { tools } = await client.listTools();
const renamed = await client.callTool({ name: "fast_rename", arguments: {} }, { onprogress });
const read = await client.readResource({ uri: "demo://resource/dynamic/text/2" });
const prompt = await client.getPrompt({ name: "all_simple-prompt" });
console.log(
  JSON.stringify({
    version: client.getNegotiatedProtocolVersion(),
    tools: tools.map((tool) => tool.name),
    renamed: renamed.content[0].text,
    progress,
    read: read.contents[0].text,
    prompts: prompt.messages.length,
  }),
);
await client.close();
