// Judge a server's schemas by both official TypeScript clients: node schema_client.mjs URL
// Standard input has each tool's arguments, by its name. The problems go to standard output.
import { json } from "node:stream/consumers";
import * as modern from "@modelcontextprotocol/client";
import { AjvJsonSchemaValidator as ModernValidator } from "@modelcontextprotocol/client/validators/ajv";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";

const url = new URL(process.argv[2]);
const calls = await json(process.stdin);
const info = { name: "test", version: "1" };
const versions = {
  "1.x": [new Client(info), new StreamableHTTPClientTransport(url), new AjvJsonSchemaValidator()],
  "2.x": [
    new modern.Client(info, { versionNegotiation: { mode: "auto" } }),
    new modern.StreamableHTTPClientTransport(url),
    new ModernValidator(),
  ],
};

console.warn = () => {}; // Ajv warns of each format that it does not know.
const problems = [];
let passed = 0;
for (const [version, [client, transport, validator]] of Object.entries(versions)) {
  await client.connect(transport);
  for (const { name, inputSchema } of (await client.listTools()).tools) {
    try {
      const input = validator.getValidator(inputSchema)(calls[name]);
      if (!input.valid) throw new Error(`The arguments do not fit: ${input.errorMessage}`);
      const result = await client.callTool({ name, arguments: calls[name] });
      if (result.isError) throw new Error(result.content[0].text);
      passed += 1;
    } catch (error) {
      problems.push({ version, name, problem: error.message });
    }
  }
  await client.close();
}
console.log(JSON.stringify({ passed, problems }));
