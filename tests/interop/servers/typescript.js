// A server on the official TypeScript SDK, for both protocol generations.
// It uses stdio, or HTTP if its first argument is `http`.

import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, acceptedContent, createMcpHandler, inputRequired } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const buildTextResult = (text) => ({ content: [{ type: "text", text }] });

function buildServer() {
  const server = new McpServer({ name: "typescript", version: "1.0.0" });
  // Over HTTP, the SDK rejects a call whose Mcp-Param-Text header differs from this argument.
  const textSchema = z.string().meta({ "x-mcp-header": "Text" });
  server.registerTool(
    "reverse",
    { description: "Reverse a text.", inputSchema: z.object({ text: textSchema }) },
    ({ text }) => buildTextResult([...text].toReversed().join("")),
  );
  server.registerTool("greet", { description: "Ask for a name and greet it." }, ({ mcpReq }) => {
    const userInput = acceptedContent(mcpReq.inputResponses, "user");
    if (userInput) return buildTextResult(`Hello, ${userInput.name}`);
    const requestedSchema = z.object({ name: z.string() });
    const user = inputRequired.elicit({ message: "Enter your name.", requestedSchema });
    return inputRequired({ inputRequests: { user } });
  });
  return server;
}

if (process.argv[2] === "http") {
  const httpServer = createServer(toNodeHandler(createMcpHandler(buildServer)));
  httpServer.listen(0, "127.0.0.1", () =>
    console.log(`listening on http://127.0.0.1:${httpServer.address().port}/mcp`),
  );
} else {
  serveStdio(buildServer);
}
