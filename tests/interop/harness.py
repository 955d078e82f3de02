"""Runs mcphub and the SDK clients, each with a cleared environment and a temporary home directory."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

INTEROP_DIRECTORY = Path(__file__).resolve().parent
TARGET_DIRECTORY = INTEROP_DIRECTORY.parents[1] / "target"
MCPHUB = TARGET_DIRECTORY / "debug/mcphub"
NODE_BIN = INTEROP_DIRECTORY / "node_modules/.bin"
# The protocol version that a client of each protocol generation must negotiate.
PROTOCOL_VERSIONS = {"legacy": "2025-11-25", "modern": "2026-07-28"}


def build_stdio_config(program, *args):
    """Returns the config entry of a stdio server that runs `program` with `args`."""
    return {"command": str(program), "args": [str(arg) for arg in args]}


def expect_text(result):
    """Asserts that the tool result `result` is not an error, and returns its text blocks, concatenated."""
    assert not result.get("isError"), result
    return "".join(block["text"] for block in result["content"] if block["type"] == "text")


def find_free_port():
    """Returns an unused loopback port, for a server whose address must be known before it starts."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Sandbox(ExitStack):
    """A home directory with an mcphub config. Exiting the context stops every process started in it."""

    def __init__(self, home):
        super().__init__()
        self.home = home
        self.config_path = home / "mcphub.json"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "MCPHUB_CONFIG": str(self.config_path)}

    def write_config(self, **config):
        self.config_path.write_text(json.dumps(config))
        # An automatically started hub is not a child of this process, so only `mcphub stop` ends it.
        self.callback(self.run_command, MCPHUB, "stop")

    def run_command(self, *argv):
        return subprocess.run(
            argv, env=self.env, cwd=self.home, stdout=subprocess.PIPE, text=True, timeout=240, check=False
        )

    def run_json_command(self, *args):
        """Runs `mcphub --json` with `args`, asserts exit status 0, and returns the parsed output."""
        completed = self.run_command(MCPHUB, "--json", *args)
        assert completed.returncode == 0, completed.stdout
        return json.loads(completed.stdout)

    def start_server(self, *argv, ready_pattern, **env):
        """Starts `argv`, waits until its output matches `ready_pattern`, and returns the match."""
        log_path = self.home / f"{Path(argv[0]).name}.log"
        with log_path.open("w") as output:
            process = subprocess.Popen(argv, env=self.env | env, cwd=self.home, stdout=output, stderr=output)
        self.callback(lambda: print(log_path.read_text()))
        self.enter_context(_reap_process(process))
        self.callback(process.terminate)
        while not (match := re.search(ready_pattern, log_path.read_text())):
            assert process.poll() is None, log_path.read_text()
            time.sleep(0.02)
        return match

    def start_http_hub(self):
        """Starts a hub with an HTTP listener, and returns its URL."""
        argv = [MCPHUB, "serve", "--listen", "127.0.0.1:0"]
        return self.start_server(*argv, ready_pattern=r"listening on (\S+/mcp)")[1]

    def connect_client(self, sdk, generation, transport):
        """Starts the client of `sdk`, and asserts that it negotiates the version of `generation`."""
        options = {"sdk": sdk, "generation": generation}
        if transport == "stdio":
            options["stdio"] = build_stdio_config(MCPHUB, "mcp", "serve") | {"env": self.env}
        else:
            token = self.run_json_command("token", "create", "--name", sdk)["token"]
            options["http"] = {"url": self.start_http_hub(), "headers": {"Authorization": f"Bearer {token}"}}
        if sdk == "python":
            driver_argv = [sys.executable, INTEROP_DIRECTORY / "clients/python.py"]
        else:
            driver_argv = ["node", INTEROP_DIRECTORY / "clients/typescript.js"]
        process = subprocess.Popen(
            [*driver_argv, json.dumps(options)],
            env=self.env,
            cwd=self.home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enter_context(_reap_process(process))
        self.callback(process.stdin.close)
        client = SdkClient(process)
        assert client.send_request("get_protocol_version") == PROTOCOL_VERSIONS[generation]
        return client


@contextmanager
def _reap_process(process):
    """On exit, waits 20 seconds for `process`. After that it kills it and raises `TimeoutExpired`."""
    try:
        yield
    finally:
        try:
            process.wait(timeout=20)
        finally:
            process.kill()


class SdkClient:
    """An SDK client in a child process.

    The child reads a line of `{method, params}`, calls the SDK's function for `method`, and writes a line of
    `{result, progress}` or `{error}`. It responds to an elicitation request with the name Ada, and to a
    sampling request with the prompt in uppercase.
    """

    def __init__(self, process):
        self.process = process
        # The `progress` values of the notifications received during the last request.
        self.progress_values = []

    def send_request(self, method, **params):
        print(json.dumps({"method": method, "params": params}), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the client process exited without a response to {method}"
        response = json.loads(line)
        assert "error" not in response, response["error"]
        self.progress_values = response.get("progress")
        return response["result"]

    def call_tool(self, tool_name, /, **arguments):
        return self.send_request("tools/call", name=tool_name, arguments=arguments)

    def list_tool_names(self):
        return {tool["name"] for tool in self.send_request("tools/list")["tools"]}
