"""The client under test in the conformance suite's client scenarios: it calls the server through mcphub.

mcphub generates every message that the scenario's server receives. This script only calls the listed tools,
responds to server requests, and replaces the user and the browser when a result suggests `mcphub login`.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from harness import MCPHUB, Sandbox

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
IS_MODERN = os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION") == "2026-07-28"
MAX_LOGIN_COUNT = 3


def build_server_config(url):
    oauth = {key: CONTEXT[key] for key in ("client_id", "client_secret") if key in CONTEXT}
    if SCENARIO == "auth/basic-cimd":
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if "client-credentials" in SCENARIO:
        oauth["grant"] = "client_credentials"
    return {"url": url, "protocol": "modern" if IS_MODERN else "legacy"} | ({"oauth": oauth} if oauth else {})


class StdioClient:
    def __init__(self, sandbox):
        self.sandbox, self.login_count = sandbox, 0
        self.process = self.spawn_mcphub("mcp", "serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        sandbox.callback(self.process.kill)
        capabilities = {"elicitation": {}, "sampling": {}, "roots": {}}
        self.send_request("initialize", protocolVersion="2025-11-25", capabilities=capabilities)

    def spawn_mcphub(self, *args, **stdio_options):
        return subprocess.Popen([MCPHUB, *args], env=self.sandbox.env, text=True, **stdio_options)

    def send_message(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def send_request(self, method, /, **params):
        self.send_message(id=1, method=method, params=params)
        while "method" in (message := json.loads(self.process.stdout.readline())):
            if "id" in message:
                # The client that displays an elicitation form applies the `default` of each field.
                fields = message["params"].get("requestedSchema", {}).get("properties", {})
                content = {name: field.get("default", True) for name, field in fields.items()}
                self.send_message(id=message["id"], result={"action": "accept", "content": content})
        print(method, json.dumps(message)[:500], file=sys.stderr)
        return message.get("result", {})

    def call_tool(self, name, arguments):
        """Calls the tool `name`, and retries after each suggested login, up to `MAX_LOGIN_COUNT` in total."""
        while True:
            result = self.send_request("tools/call", name=name, arguments=arguments)
            login_match = re.search(r"run `mcphub (login [^`]*)`", json.dumps(result))
            if (
                not login_match
                or self.login_count == MAX_LOGIN_COUNT
                or not self.run_login(shlex.split(login_match[1]))
            ):
                return

    def run_login(self, args):
        self.login_count += 1
        login_process = self.spawn_mcphub(
            *args, "--no-browser", stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        for line in login_process.stderr:
            print(line, end="", file=sys.stderr)
            if line.startswith("  http"):
                urllib.request.urlopen(line.strip()).close()
        return login_process.wait() == 0


def main(url):
    with tempfile.TemporaryDirectory() as home, Sandbox(Path(home)) as sandbox:
        sandbox.write_config(servers={"s": build_server_config(url)})
        client = StdioClient(sandbox)
        if SCENARIO.startswith("auth/"):
            for _ in range(2):
                client.call_tool("s__test-tool", {})
            return
        tool_names = [
            tool["name"] for tool in client.send_request("tools/list")["tools"] if "__" in tool["name"]
        ]
        arguments_by_tool = {f"s__{call['name']}": call["arguments"] for call in CONTEXT.get("toolCalls", [])}
        for tool_name in tool_names:
            client.call_tool(
                tool_name, arguments_by_tool.get(tool_name, {"a": 2, "b": 3, "region": "us-west1"})
            )
        for resource in client.send_request("resources/list")["resources"]:
            client.send_request("resources/read", uri=resource["uri"])
        for prompt in client.send_request("prompts/list")["prompts"]:
            client.send_request("prompts/get", name=prompt["name"])


main(sys.argv[-1])
