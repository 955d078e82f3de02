//! State that outlives a request does not keep that request in memory.

use crate::support::*;

const REQUEST_COUNT: usize = 40;
const PADDING_BYTES: usize = 10 * MIB;
/// A few requests' worth of transient buffers, and under half of what retaining every request takes.
const MAX_GROWTH_BYTES: usize = 16 * PADDING_BYTES;

/// Sends `request` with the string `"PADDING"` replaced by 10 MiB of text.
fn send_padded_request(client: &HttpClient, request: &Value) -> HttpResponse {
    let body = request.to_string().replace("PADDING", &"x".repeat(PADDING_BYTES));
    let response = client.send_raw_request("POST", &body);
    assert_eq!(response.status, 200);
    response
}

#[test]
fn session_retains_a_bounded_part_of_its_handshake() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "require_mcp_auth: false");
    let hub = environment.start_http_hub();
    let baseline = MemoryBaseline::new(&hub.get_process_id());
    let client = hub.new_uninitialized_client("/mcp", "", ProtocolGeneration::Legacy);
    let capabilities = json!({"experimental": {"padding": "PADDING"}, "elicitation": {"form": {}}});
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
    let session_ids = Vec::from_iter(
        (0..REQUEST_COUNT).map(|_| send_padded_request(&client, &request).headers["mcp-session-id"].clone()),
    );
    baseline.assert_growth_below(MAX_GROWTH_BYTES);

    client.with_header("mcp-session-id", &session_ids[0]).call_tool("s__echo", json!({})).expect_text();
    let handshake = environment.get_received_messages("s", "initialize").pop().unwrap();
    assert_eq!(handshake["params"]["capabilities"], json!({"elicitation": {"form": {}}}));
}

#[test]
fn server_instance_does_not_retain_the_request_that_started_it() {
    let server_names = Vec::from_iter((0..REQUEST_COUNT).map(|index| format!("s{index}")));
    let spec = json!({"tools": ["echo"]});
    let servers = Vec::from_iter(server_names.iter().map(|name| (name.as_str(), spec.clone())));
    let environment = TestEnvironment::new(&servers, "require_mcp_auth: false");
    let hub = environment.start_http_hub();
    let baseline = MemoryBaseline::new(&hub.get_process_id());
    let request_meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    });
    for server_name in &server_names {
        let tool_name = format!("{server_name}__echo");
        let client = hub
            .connect_client("/mcp", "", ProtocolGeneration::Modern)
            .with_header("mcp-protocol-version", "2026-07-28")
            .with_header("mcp-method", "tools/call")
            .with_header("mcp-name", &tool_name);
        let params = json!({"name": tool_name, "_meta": request_meta});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params, "padding": "PADDING"});
        send_padded_request(&client, &request).read_response().expect_text();
    }
    baseline.assert_growth_below(MAX_GROWTH_BYTES);
}

#[test]
fn resource_subscription_does_not_retain_its_request() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "require_mcp_auth: false");
    let hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp", "", ProtocolGeneration::Legacy);
    client.list_tool_names();
    let baseline = MemoryBaseline::new(&hub.get_process_id());
    for index in 0..REQUEST_COUNT {
        let params = json!({"uri": format!("s://items/{index}"), "_meta": {"progressToken": index}});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "resources/subscribe", "params": params, "padding": "PADDING"});
        send_padded_request(&client, &request).read_response().expect_result();
    }
    baseline.assert_growth_below(MAX_GROWTH_BYTES);
}
