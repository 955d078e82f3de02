"""Checks that each real client lists the example server's tools after mcphub has configured it.

`run` starts this script in a network namespace, with a cleared environment.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

EXPECTED_TOOLS = {"count_lines", "list_files", "read_file", "search_text"}
TIMEOUT_SECONDS = 60


class MockModelHandler(BaseHTTPRequestHandler):
    """Mocks a model API: records the tool names in each request, and responds with status 400."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        for tool in request.get("tools", []):
            for function in tool.get("functionDeclarations", [tool.get("function", tool)]):
                self.server.tool_names.add(function.get("name", ""))
        self.send_error(400)

    def log_message(self, *_):
        pass


class TemporaryHome:
    """A temporary home directory that contains a project directory."""

    def __init__(self, path, binary):
        self.path, self.binary = path, binary
        self.project_directory, self.log_path = path / "project", path / "log"
        self.project_directory.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(path), "TEST_TOKEN": "from-the-shell"}
        claude_config = {"projects": {str(self.project_directory): {"hasTrustDialogAccepted": True}}}
        self.write_json(".claude.json", claude_config)
        self.write_json(".gemini/trustedFolders.json", {str(self.project_directory): "TRUST_FOLDER"})
        self.write_json(".gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}})

    def write_json(self, relative_path, value):
        (self.path / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (self.path / relative_path).write_text(json.dumps(value, indent=2))

    def run_mcphub(self, *args):
        command = [self.binary, *args]
        return subprocess.check_output(
            command, env=self.env, cwd=self.project_directory, text=True, timeout=TIMEOUT_SECONDS
        )

    @contextlib.contextmanager
    def start_process(self, *command, stdin=subprocess.DEVNULL, timeout=TIMEOUT_SECONDS, **env):
        """Runs `command` in a new process group, which is killed on context exit or after `timeout`."""
        with self.log_path.open("w") as log:
            process = subprocess.Popen(
                command,
                env=self.env | env,
                cwd=self.project_directory,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )

        def kill_process_group():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(timeout, kill_process_group)
        timer.start()
        try:
            yield process
        finally:
            timer.cancel()
            kill_process_group()
            process.wait()

    def capture_tool_names(self, launch_client):
        """Returns the tool names that a client sends to a mock model API; `launch_client(url)` starts it."""
        with ThreadingHTTPServer(("127.0.0.1", 0), MockModelHandler) as server:
            server.tool_names = set()
            threading.Thread(target=server.serve_forever, daemon=True).start()
            with launch_client(f"http://127.0.0.1:{server.server_port}") as process:
                while process.poll() is None and not server.tool_names:
                    time.sleep(0.1)
            server.shutdown()
        return server.tool_names


def read_json_messages(process):
    return (json.loads(line) for line in process.stdout if line.startswith("{"))


def read_init_tools(process):
    """Returns the tool names in the `init` message of a client's `stream-json` output."""
    init_messages = (message for message in read_json_messages(process) if message.get("subtype") == "init")
    return next(init_messages, {"tools": []})["tools"]


def list_claude_tools(home):
    with home.start_process("claude", "-p", "hi", "--output-format", "stream-json", "--verbose") as process:
        return read_init_tools(process)


def list_codex_tools(home):
    with home.start_process("codex", "app-server", stdin=subprocess.PIPE) as process:

        def send_message(**request):
            print(json.dumps(request), file=process.stdin, flush=True)
            if "id" in request:
                responses = (line for line in read_json_messages(process) if line.get("id") == request["id"])
                return next(responses, {}).get("result", {})

        send_message(id=1, method="initialize", params={"clientInfo": {"name": "test", "version": "1"}})
        send_message(method="initialized")
        servers = send_message(id=2, method="mcpServerStatus/list", params={}).get("data", [])
        return [f"{server['name']}/{tool}" for server in servers for tool in server["tools"]]


def list_gemini_tools(home):
    # In headless mode, Gemini CLI omits the tools that need approval unless the approval mode is `yolo`.
    command = ["gemini", "--approval-mode", "yolo", "--model", "gemini-2.5-pro", "-p", "hi"]
    return home.capture_tool_names(
        lambda url: home.start_process(*command, GOOGLE_GEMINI_BASE_URL=url, GEMINI_API_KEY="none")
    )


def list_opencode_tools(home):
    def launch_client(url):
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": {"none": {}}}
        config = json.dumps({"provider": {"test": provider}})
        return home.start_process(
            "opencode", "run", "--model", "test/none", "hi", OPENCODE_CONFIG_CONTENT=config
        )

    return home.capture_tool_names(launch_client)


def list_qwen_tools(home):
    command = ["qwen", "--auth-type", "openai", "--model", "none", "--output-format", "stream-json", "hi"]
    with home.start_process(*command, OPENAI_BASE_URL="http://127.0.0.1:1", OPENAI_API_KEY="none") as process:
        return read_init_tools(process)


def list_copilot_tools(home):
    command = ["copilot", "--model", "none", "-p", "hi"]
    return home.capture_tool_names(
        lambda url: home.start_process(*command, COPILOT_PROVIDER_BASE_URL=url, COPILOT_OFFLINE="true")
    )


TOOL_LISTERS = {
    "claude": list_claude_tools,
    "codex": list_codex_tools,
    "gemini": list_gemini_tools,
    "opencode": list_opencode_tools,
    "qwen": list_qwen_tools,
    "copilot": list_copilot_tools,
}
MODES = ["gateway", "direct", "http"]


def configure_clients(home, mode, clients):
    # server.sh creates the file `received-$TEST_TOKEN`, which shows the value that reached the server.
    server = {
        "command": "/bin/sh",
        "args": [str(home.path / "server.sh"), home.binary, str(home.path)],
        "env": {"TEST_TOKEN": "${TEST_TOKEN}"},
    }
    (home.path / "server.sh").write_text('touch "$2/received-$TEST_TOKEN" && exec "$1" example-server\n')
    agents = {name: {"type": name, "mode": "direct" if mode == "direct" else "gateway"} for name in clients}
    config = {"version": 1, "servers": {"example": server}, "agents": agents}
    home.write_json(".config/mcphub/mcphub.yaml", config | {"profiles": {"test": {"servers": ["example"]}}})
    home.run_mcphub("sync", "--write")


def check_client(home, mode, name):
    with home.start_process(name, "--version") as process:
        version = process.stdout.readline().strip()
    if mode == "http":
        home.run_mcphub("connect", name, "--profile", "test")
        # `connect` may fall back to stdio, in which case the check would pass without using HTTP.
        status = json.loads(home.run_mcphub("status", "--json"))
        config_path = next(Path(agent["path"]) for agent in status["agents"] if agent["name"] == name)
        if status["hub"]["listen"] not in config_path.read_text():
            print(f"FAIL {mode:7} {name:8} {config_path.name} does not contain the hub's listen address")
            return False
    # The value is unique to this client, so the server receives it only if this client forwards it.
    home.env["TEST_TOKEN"] = f"from-{name}"
    tool_names = TOOL_LISTERS[name](home)
    found_tools = {
        tool
        for tool in EXPECTED_TOOLS
        for full_name in tool_names
        if "example" in full_name and full_name.endswith(tool)
    }
    forwarded = (home.path / f"received-from-{name}").exists()
    passed = found_tools == EXPECTED_TOOLS and (forwarded or mode == "http")
    variable_status = "" if mode == "http" else f", variable {'forwarded' if forwarded else 'NOT forwarded'}"
    outcome = "ok" if passed else "FAIL"
    tool_ratio = f"{len(found_tools)}/{len(EXPECTED_TOOLS)}"
    print(f"{outcome:4} {mode:7} {name:8} {tool_ratio} tools{variable_status}: {version}")
    if not passed:
        print(f"Listed tools: {sorted(tool_names)}\n{home.log_path.read_text()[-1500:]}")
    return passed


def check_mode(binary, mode, clients):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as path, contextlib.ExitStack() as stack:
        home = TemporaryHome(Path(path).resolve(), binary)
        try:
            configure_clients(home, mode, clients)
            if mode == "http":
                home.run_mcphub("stop")
                stack.enter_context(
                    home.start_process(binary, "serve", "--listen", "127.0.0.1:0", timeout=3600)
                )
                deadline = time.monotonic() + 10
                while not (json.loads(home.run_mcphub("status", "--json"))["hub"] or {}).get("listen"):
                    if time.monotonic() > deadline:
                        sys.exit(
                            f"The hub did not start listening within 10 seconds.\n{home.log_path.read_text()}"
                        )
                    time.sleep(0.1)
            return [check_client(home, mode, name) for name in clients]
        finally:
            home.run_mcphub("stop")


def read_selection(variable, allowed_values):
    names = os.environ.get(variable, "").split() or list(allowed_values)
    if not set(names) <= set(allowed_values):
        sys.exit(f"{variable} must contain only these values: {' '.join(allowed_values)}")
    return names


if __name__ == "__main__":
    if "HOME" in os.environ:
        sys.exit("HOME is set; run tests/clients/run, which clears the environment.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    sys.stdout.reconfigure(line_buffering=True)
    clients, modes = read_selection("CLIENTS", TOOL_LISTERS), read_selection("MODES", MODES)
    results = [passed for mode in modes for passed in check_mode(sys.argv[1], mode, clients)]
    print(f"{sum(results)} of {len(results)} passed.")
    sys.exit(not all(results))
