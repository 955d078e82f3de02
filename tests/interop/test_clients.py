"""Calls the reference servers through mcphub with each official client, protocol generation and transport."""

import json

import pytest

from harness import INTEROP_DIRECTORY, NODE_BIN, Sandbox, build_stdio_config, expect_text

RESPONSE_BUDGET_BYTES = 16_000
CLIENT_PARAMS = [
    (sdk, generation, transport)
    for sdk, generation in [
        ("typescript-1", "legacy"),
        ("typescript-2", "legacy"),
        ("typescript-2", "modern"),
        ("python", "legacy"),
        ("python", "modern"),
    ]
    for transport in ["stdio", "http"]
]


@pytest.fixture(scope="module", name="files_directory")
def create_files_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module", params=CLIENT_PARAMS, ids="-".join, name="client")
def start_client(request, files_directory, tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("home")) as sandbox:
        sandbox.write_config(
            response_budget=RESPONSE_BUDGET_BYTES,
            servers={
                "files": build_stdio_config(NODE_BIN / "mcp-server-filesystem", files_directory),
                "everything": build_stdio_config(NODE_BIN / "mcp-server-everything"),
                "modern": build_stdio_config("node", INTEROP_DIRECTORY / "servers/typescript.js")
                | {"protocol": "modern"},
            },
        )
        client = sandbox.connect_client(*request.param)
        # The first `tools/list` can time out waiting for a server on a loaded machine. `tools/call` blocks
        # until its server has started, so these calls make the later lists complete.
        client.call_tool("files__list_allowed_directories")
        client.call_tool("everything__echo", message="")
        yield client


def test_tools_are_listed(client):
    expected_names = {"files__read_text_file", "everything__echo", "search_tools", "get_result"}
    assert expected_names <= client.list_tool_names()


def test_file_is_written_and_read(client, files_directory, request):
    path, content = files_directory / "note.txt", f'{request.node.name}: "naïve" \\ 🦀\n'
    expect_text(client.call_tool("files__write_file", path=str(path), content=content))
    assert path.read_text() == content
    assert expect_text(client.call_tool("files__read_text_file", path=str(path))) == content


def test_tool_error_is_forwarded_as_tool_error(client, files_directory):
    result = client.call_tool("files__read_text_file", path=str(files_directory / "missing.txt"))
    assert result["isError"]
    assert "ENOENT" in result["content"][0]["text"]


def test_large_file_is_paged_without_loss(client, files_directory):
    path = files_directory / "large.txt"
    content = "".join(f'{number}\t"naïve" \\ 漢字 🦀\n' for number in range(10_000))
    path.write_text(content)
    # A client that has listed a tool validates its result, here the preview, against the output schema.
    client.list_tool_names()

    preview = json.loads(client.call_tool("files__read_text_file", path=str(path))["content"][0]["text"])
    assert preview["status"] == "stored"

    pages, page_header = [], {"done": False, "nextCursor": 0}
    while not page_header["done"]:
        result = client.call_tool("get_result", callId=preview["callId"], cursor=page_header["nextCursor"])
        blocks = result["content"]
        serialized_blocks = json.dumps(blocks, ensure_ascii=False, separators=(",", ":")).encode()
        assert len(serialized_blocks) <= RESPONSE_BUDGET_BYTES
        page_header = json.loads(blocks[0]["text"])
        pages.append(blocks[1]["text"])
    assert "".join(pages) == content


def test_structured_content_is_forwarded(client):
    result = client.call_tool("everything__get-structured-content", location="Chicago")
    assert result["structuredContent"] == json.loads(expect_text(result))


def test_tool_is_found_and_called_through_the_meta_tools(client):
    search_result = client.call_tool("search_tools", query="sum of two numbers")
    tool_name = json.loads(expect_text(search_result))["matches"][0]["name"]
    assert tool_name == "everything__get-sum"
    assert "42" in expect_text(client.call_tool("call_tool", tool=tool_name, arguments={"a": 40, "b": 2}))


def test_progress_is_forwarded_in_order(client):
    expect_text(client.call_tool("everything__trigger-long-running-operation", duration=0.4, steps=4))
    # The last notification is sent together with the result, and an SDK may handle the result first.
    assert client.progress_values in ([1, 2, 3], [1, 2, 3, 4])


def test_legacy_server_sampling_request_is_forwarded(client):
    result = client.call_tool("everything__trigger-sampling-request", prompt="say this")
    assert "SAY THIS" in expect_text(result)


def test_legacy_server_elicitation_request_is_forwarded(client):
    assert "Name: Ada" in expect_text(client.call_tool("everything__trigger-elicitation-request"))


def test_modern_server_elicitation_request_is_forwarded(client):
    assert expect_text(client.call_tool("modern__greet")) == "Hello, Ada"


def test_listed_resource_is_read(client):
    resources = client.send_request("resources/list")["resources"]
    [uri] = [resource["uri"] for resource in resources if resource["uri"].endswith("/features.md")]
    [contents] = client.send_request("resources/read", uri=uri)["contents"]
    source_path = (
        INTEROP_DIRECTORY / "node_modules/@modelcontextprotocol/server-everything/dist/docs/features.md"
    )
    assert (contents["uri"], contents["text"]) == (uri, source_path.read_text())


def test_resource_link_in_result_is_readable(client):
    blocks = client.call_tool("everything__get-resource-links", count=1)["content"]
    [uri] = [block["uri"] for block in blocks if block["type"] == "resource_link"]
    result = client.send_request("resources/read", uri=uri)
    assert [contents["uri"] for contents in result["contents"]] == [uri]


def test_listed_prompt_is_rendered_with_arguments(client):
    name = "everything__args-prompt"
    assert name in [prompt["name"] for prompt in client.send_request("prompts/list")["prompts"]]
    [message] = client.send_request("prompts/get", name=name, arguments={"city": "Oslo"})["messages"]
    assert "Oslo" in message["content"]["text"]
