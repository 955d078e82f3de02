"""Proxies a server on each official SDK and each transport, for clients of both protocol generations."""

import sys

import pytest

from harness import (
    INTEROP_DIRECTORY,
    NODE_BIN,
    PROTOCOL_VERSIONS,
    TARGET_DIRECTORY,
    build_stdio_config,
    expect_text,
    find_free_port,
)

SERVER_CONFIGS = {
    "typescript": build_stdio_config("node", INTEROP_DIRECTORY / "servers/typescript.js"),
    "python": build_stdio_config(sys.executable, INTEROP_DIRECTORY / "servers/python.py"),
    "go": build_stdio_config(TARGET_DIRECTORY / "interop/go-server"),
    "rust": build_stdio_config(TARGET_DIRECTORY / "debug/examples/interop-server"),
}

pytestmark = pytest.mark.parametrize("generation", PROTOCOL_VERSIONS)


@pytest.mark.parametrize("protocol", ["auto", "legacy", "modern"])
@pytest.mark.parametrize("sdk", SERVER_CONFIGS)
def test_official_sdk_server_is_proxied(sandbox, sdk, protocol, generation):
    sandbox.write_config(servers={"sdk": SERVER_CONFIGS[sdk] | {"protocol": protocol}})
    client = sandbox.connect_client("typescript-2", generation, "stdio")

    assert expect_text(client.call_tool("sdk__reverse", text='a"\n🦀é')) == 'é🦀\n"a'
    assert "sdk__reverse" in client.list_tool_names()
    assert sandbox.run_json_command("stats")["totals"]["calls"] == 1


@pytest.mark.parametrize(
    ("transport", "mode", "path"), [("http", "streamableHttp", "mcp"), ("sse", "sse", "sse")]
)
def test_legacy_remote_server_is_proxied(sandbox, transport, mode, path, generation):
    # Given port 0, this server does not print the port that it bound.
    port = find_free_port()
    sandbox.start_server(
        NODE_BIN / "mcp-server-everything", mode, ready_pattern=f"on port {port}", PORT=str(port)
    )
    sandbox.write_config(
        servers={"remote": {"url": f"http://127.0.0.1:{port}/{path}", "transport": transport}}
    )
    client = sandbox.connect_client("typescript-2", generation, "stdio")

    assert expect_text(client.call_tool("remote__echo", message="naïve\n🦀")) == "Echo: naïve\n🦀"
    assert "remote__echo" in client.list_tool_names()
    assert "SAY THIS" in expect_text(client.call_tool("remote__trigger-sampling-request", prompt="say this"))
    expect_text(client.call_tool("remote__trigger-long-running-operation", duration=0.4, steps=4))
    assert client.progress_values[:3] == [1, 2, 3]


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_modern_remote_server_is_proxied(sandbox, transport, generation):
    url = sandbox.start_server(
        "node", INTEROP_DIRECTORY / "servers/typescript.js", "http", ready_pattern=r"listening on (\S+/mcp)"
    )[1]
    sandbox.write_config(servers={"remote": {"url": url}})
    client = sandbox.connect_client("typescript-2", generation, transport)

    assert expect_text(client.call_tool("remote__greet")) == "Hello, Ada"
    assert "remote__reverse" in client.list_tool_names()
    # The server checks Mcp-Name and Mcp-Param-Text, and every value but the first needs Base64 in a header.
    for text in ["plain", " padded ", "naïve\n🦀", "=?base64?YQ==?="]:
        assert expect_text(client.call_tool("remote__reverse", text=text)) == text[::-1]
        result = client.call_tool("call_tool", tool="remote__reverse", arguments={"text": text})
        assert expect_text(result) == text[::-1]
