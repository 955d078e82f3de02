"""The official Python client, controlled over stdin. `SdkClient` in ../harness.py documents the protocol."""

import asyncio
import json
import sys

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client


async def handle_elicitation(_context, _params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def handle_sampling(_context, params):
    uppercase_prompt = types.TextContent(type="text", text=params.messages[0].content.text.upper())
    return types.CreateMessageResult(role="assistant", model="uppercase", content=uppercase_prompt)


async def dispatch_request(client, method, params):
    progress = []

    async def record_progress(value, _total, _message):
        progress.append(value)

    if method == "get_protocol_version":
        return {"result": client.protocol_version}
    handlers = {
        "tools/list": client.list_tools,
        "tools/call": lambda **params: client.call_tool(**params, progress_callback=record_progress),
        "resources/list": client.list_resources,
        "resources/read": client.read_resource,
        "prompts/list": client.list_prompts,
        "prompts/get": client.get_prompt,
    }
    result = await handlers[method](**params)
    return {"result": result.model_dump(mode="json", by_alias=True, exclude_none=True), "progress": progress}


async def main(options):
    if "stdio" in options:
        server = StdioServerParameters(**options["stdio"])
    else:
        http_client = httpx2.AsyncClient(headers=options["http"]["headers"], timeout=60)
        server = streamable_http_client(options["http"]["url"], http_client=http_client)
    mode = "auto" if options["generation"] == "modern" else "legacy"
    async with Client(
        server, mode=mode, elicitation_callback=handle_elicitation, sampling_callback=handle_sampling
    ) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                response = await dispatch_request(client, **json.loads(line))
            except Exception as error:  # noqa: BLE001 - `SdkClient.send_request` reports it
                response = {"error": repr(error)}
            print(json.dumps(response), flush=True)


asyncio.run(main(json.loads(sys.argv[1])))
