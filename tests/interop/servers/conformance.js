// The tools, prompts and resources that the conformance suite requests by name, on the official
// TypeScript SDK. Server requests are declared once, as `input_required` results; for a client with
// an `initialize` handshake, the SDK converts them to JSON-RPC requests.
// It uses stdio, or HTTP if its first argument is `http`.

import { randomBytes } from "node:crypto";
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  CLIENT_CAPABILITIES_META_KEY,
  McpServer,
  ResourceTemplate,
  completable,
  createMcpHandler,
  createRequestStateCodec,
  inputRequired,
  inputResponse,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const PNG_BASE64 =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
const WAV_BASE64 = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQIAAACAgA==";

const buildText = (value) => ({ type: "text", text: value });
const imageBlock = { type: "image", mimeType: "image/png", data: PNG_BASE64 };
const buildEmbeddedResource = (uri) => ({
  type: "resource",
  resource: { uri, mimeType: "text/plain", text: "Inside" },
});
const buildResult = (...content) => ({ content });
const buildMessages = (...blocks) => ({ messages: blocks.map((content) => ({ role: "user", content })) });

const buildFormRequest = (properties, message = "Fill this in") =>
  inputRequired.elicit({ message, requestedSchema: { type: "object", properties } });
const buildFieldRequest = (name, type = "string") => buildFormRequest({ [name]: { type } });
const buildSamplingRequest = (prompt) =>
  inputRequired.createMessage({ ...buildMessages(buildText(prompt)), maxTokens: 100 });
const rootsRequest = inputRequired.listRoots();

// Over HTTP each request has its own `McpServer`, so the names added at run time are stored here, and
// `httpHandler.notify` sends the list-changed notifications.
const dynamicToolNames = [];
const dynamicPromptNames = [];
const httpHandler = process.argv[2] === "http" ? createMcpHandler(buildServer) : undefined;
const stateCodec = createRequestStateCodec({ key: randomBytes(32) });

/** Sends each element of `rounds` in order, then passes all responses to `buildFinalResult` as text. */
async function collectInputResponses({ mcpReq }, rounds, buildFinalResult = buildResult) {
  let { roundIndex, responses } = mcpReq.requestState() ?? { roundIndex: 0, responses: {} };
  const hasResponse = (key) => inputResponse(mcpReq.inputResponses, key).kind !== "missing";
  if (Object.keys(rounds[roundIndex]).every(hasResponse)) {
    responses = { ...responses, ...mcpReq.inputResponses };
    roundIndex += 1;
  }
  if (roundIndex === rounds.length)
    return buildFinalResult(buildText(`state-ok ${JSON.stringify(responses)}`));
  return inputRequired({
    inputRequests: rounds[roundIndex],
    requestState: await stateCodec.mint({ roundIndex, responses }),
  });
}

function addTools(server) {
  const addTool = (name, handler, shape = {}) =>
    server.registerTool(`test_${name}`, { description: name, inputSchema: z.object(shape) }, handler);
  const addInputTool = (name, ...rounds) =>
    addTool(name, (_, context) => collectInputResponses(context, rounds));

  addTool("simple_text", () => buildResult(buildText("Plain text")));
  addTool("image_content", () => buildResult(imageBlock));
  addTool("audio_content", () => buildResult({ type: "audio", mimeType: "audio/wav", data: WAV_BASE64 }));
  addTool("embedded_resource", () => buildResult(buildEmbeddedResource("test://embedded-resource")));
  addTool("multiple_content_types", () =>
    buildResult(buildText("Three kinds"), imageBlock, buildEmbeddedResource("test://mixed")),
  );
  addTool("error_handling", () => ({ ...buildResult(buildText("Failed on purpose")), isError: true }));
  addTool("custom_header", ({ region }) => buildResult(buildText(region)), {
    region: z.string().meta({ "x-mcp-header": "Region" }),
  });

  for (const name of ["tool_with_logging", "logging_tool"]) {
    addTool(name, async (_, { mcpReq }) => {
      for (const line of ["one", "two", "three"]) await mcpReq.log("info", line);
      return buildResult(buildText("Logged"));
    });
  }
  addTool("tool_with_progress", async (_, { mcpReq }) => {
    const progressToken = mcpReq._meta?.progressToken;
    for (const progress of progressToken === undefined ? [] : [0, 50, 100]) {
      const params = { progressToken, progress, total: 100 };
      await mcpReq.notify({ method: "notifications/progress", params });
    }
    return buildResult(buildText("Finished"));
  });

  const addDynamicTool = (name) => addTool(name, () => buildResult(buildText("New")));
  const addDynamicPrompt = (name) =>
    server.registerPrompt(name, { description: "added" }, () => buildMessages(buildText("New")));
  dynamicToolNames.forEach(addDynamicTool);
  dynamicPromptNames.forEach(addDynamicPrompt);
  addTool("trigger_tool_change", () => {
    dynamicToolNames.push(`added_${dynamicToolNames.length}`);
    addDynamicTool(dynamicToolNames.at(-1));
    httpHandler?.notify.toolsChanged();
    return buildResult(buildText("Added a tool"));
  });
  addTool("trigger_prompt_change", () => {
    dynamicPromptNames.push(`added_${dynamicPromptNames.length}`);
    addDynamicPrompt(dynamicPromptNames.at(-1));
    httpHandler?.notify.promptsChanged();
    return buildResult(buildText("Added a prompt"));
  });

  addTool(
    "sampling",
    ({ prompt }, context) => collectInputResponses(context, [{ reply: buildSamplingRequest(prompt) }]),
    {
      prompt: z.string(),
    },
  );
  const accountFields = { username: { type: "string" }, email: { type: "string" } };
  addTool(
    "elicitation",
    ({ message }, context) =>
      collectInputResponses(context, [{ account: buildFormRequest(accountFields, message) }]),
    {
      message: z.string(),
    },
  );
  addInputTool("elicitation_sep1034_defaults", {
    defaults: buildFormRequest({
      name: { type: "string", default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
      verified: { type: "boolean", default: true },
    }),
  });
  const buildNumberedValues = (prefix) => [1, 2, 3].map((number) => prefix + number);
  const untitledEnum = { type: "string", enum: buildNumberedValues("option") };
  const titledOptions = buildNumberedValues("value").map((value) => ({
    const: value,
    title: value.toUpperCase(),
  }));
  addInputTool("elicitation_sep1330_enums", {
    enums: buildFormRequest({
      untitledSingle: untitledEnum,
      titledSingle: { type: "string", oneOf: titledOptions },
      legacyEnum: {
        type: "string",
        enum: buildNumberedValues("opt"),
        enumNames: buildNumberedValues("Option "),
      },
      untitledMulti: { type: "array", items: untitledEnum },
      titledMulti: { type: "array", items: { anyOf: titledOptions } },
    }),
  });

  const name = buildFieldRequest("name");
  const confirm = buildFieldRequest("ok", "boolean");
  const greeting = buildSamplingRequest("Say hello");
  addInputTool("missing_capability", { greeting });
  addInputTool("streaming_elicitation", { name });
  addInputTool("input_required_result_elicitation", { user_name: name });
  addInputTool("input_required_result_sampling", {
    capital_question: buildSamplingRequest("Name a capital"),
  });
  addInputTool("input_required_result_list_roots", { client_roots: rootsRequest });
  addInputTool("input_required_result_request_state", { confirm });
  addInputTool("input_required_result_tampered_state", { confirm });
  addInputTool("input_required_result_multiple_inputs", {
    user_name: name,
    greeting,
    client_roots: rootsRequest,
  });
  addInputTool("input_required_result_multi_round", { step1: name }, { step2: buildFieldRequest("color") });
  addTool("input_required_result_capabilities", (_, context) => {
    const capabilities = context.mcpReq.envelope?.[CLIENT_CAPABILITIES_META_KEY] ?? {};
    const inputRequests = {
      ...(capabilities.elicitation && { name }),
      ...(capabilities.sampling && { greeting }),
    };
    return collectInputResponses(context, [inputRequests]);
  });
}

function addPrompts(server) {
  const addPrompt = (name, handler, shape) =>
    server.registerPrompt(
      `test_${name}`,
      { description: name, argsSchema: shape && z.object(shape) },
      handler,
    );
  const citySchema = completable(z.string(), (prefix) =>
    ["oslo", "paris"].filter((name) => name.startsWith(prefix)),
  );

  addPrompt("simple_prompt", () => buildMessages(buildText("Plain text")));
  addPrompt("prompt_with_image", () => buildMessages(imageBlock, buildText("Describe it")));
  addPrompt("prompt_with_arguments", ({ arg1, arg2 }) => buildMessages(buildText(`${arg1} and ${arg2}`)), {
    arg1: citySchema,
    arg2: z.string(),
  });
  addPrompt(
    "prompt_with_embedded_resource",
    ({ resourceUri }) => buildMessages(buildEmbeddedResource(resourceUri)),
    {
      resourceUri: z.string(),
    },
  );
  addPrompt("input_required_result_prompt", (context) =>
    collectInputResponses(context, [{ user_context: buildFieldRequest("context") }], buildMessages),
  );
}

function addResources(server) {
  const addResource = (name, uriOrTemplate, mimeType, buildBody) =>
    server.registerResource(name, uriOrTemplate, { description: name, mimeType }, (uri, variables) => ({
      contents: [{ uri: uri.href, mimeType, ...buildBody(variables) }],
    }));
  const template = new ResourceTemplate("test://template/{id}/data", { list: undefined });

  addResource("text", "test://static-text", "text/plain", () => ({ text: "Plain text" }));
  addResource("binary", "test://static-binary", "image/png", () => ({ blob: PNG_BASE64 }));
  addResource("watched", "test://watched-resource", "text/plain", () => ({ text: "Never changes" }));
  addResource("template", template, "application/json", ({ id }) => ({ text: JSON.stringify({ id }) }));
  // The resources are constant, so subscriptions need no state.
  for (const method of ["resources/subscribe", "resources/unsubscribe"]) {
    server.server.setRequestHandler(method, () => ({}));
  }
}

function buildServer() {
  const server = new McpServer(
    { name: "conformance", version: "1.0.0" },
    {
      capabilities: { logging: {}, resources: { subscribe: true } },
      requestState: { verify: stateCodec.verify },
    },
  );
  addTools(server);
  addPrompts(server);
  addResources(server);
  return server;
}

if (httpHandler) {
  const httpServer = createServer(toNodeHandler(httpHandler));
  httpServer.listen(0, "127.0.0.1", () =>
    console.log(`listening on http://127.0.0.1:${httpServer.address().port}/mcp`),
  );
} else {
  serveStdio(buildServer);
}
