// An official TypeScript client, controlled over stdin. `SdkClient` in ../harness.py documents the protocol.

import { createInterface } from "node:readline";

const { sdk, generation, stdio, http } = JSON.parse(process.argv[2]);
const isV1 = sdk === "typescript-1";

const moduleNames = isV1
  ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js", "sdk/types.js"]
  : ["client", "client/stdio"];
const api = Object.assign(
  {},
  ...(await Promise.all(moduleNames.map((name) => import(`@modelcontextprotocol/${name}`)))),
);

const client = new api.Client(
  { name: sdk, version: "1.0.0" },
  {
    capabilities: { elicitation: { form: {} }, sampling: {} },
    ...(generation === "modern" && { versionNegotiation: { mode: "auto" } }),
  },
);
client.setRequestHandler(isV1 ? api.ElicitRequestSchema : "elicitation/create", () => ({
  action: "accept",
  content: { name: "Ada" },
}));
client.setRequestHandler(isV1 ? api.CreateMessageRequestSchema : "sampling/createMessage", ({ params }) => ({
  role: "assistant",
  model: "uppercase",
  content: { type: "text", text: params.messages[0].content.text.toUpperCase() },
}));

const transport = stdio
  ? new api.StdioClientTransport(stdio)
  : new api.StreamableHTTPClientTransport(new URL(http.url), { requestInit: { headers: http.headers } });

// SDK 1.x has no getter for the protocol version, but passes it to `transport.setProtocolVersion`.
let protocolVersion;
if (isV1) {
  const forwardVersion = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (version) => {
    protocolVersion = version;
    forwardVersion?.(version);
  };
}
await client.connect(transport);

const handlers = {
  get_protocol_version: () => protocolVersion ?? client.getNegotiatedProtocolVersion(),
  "tools/list": () => client.listTools(),
  "tools/call": (params, options) =>
    isV1 ? client.callTool(params, undefined, options) : client.callTool(params, options),
  "resources/list": () => client.listResources(),
  "resources/read": (params) => client.readResource(params),
  "prompts/list": () => client.listPrompts(),
  "prompts/get": (params) => client.getPrompt(params),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { method, params } = JSON.parse(line);
  const progress = [];
  try {
    const options = { onprogress: (notification) => progress.push(notification.progress) };
    const result = await handlers[method](params, options);
    console.log(JSON.stringify({ result, progress }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
await client.close();
