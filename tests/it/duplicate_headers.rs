//! Requests that repeat an `Mcp-*` header.
//!
//! The test client keys its headers by their exact spelling, so a name in upper case adds a second line,
//! which precedes the lower-case one.

use crate::support::*;

const HEADER_MISMATCH: i64 = -32020;

#[test]
fn rejects_conflicting_values_and_accepts_equal_ones() {
    let schema =
        json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let spec = json!({"tools": [{"name": "echo", "inputSchema": schema}]});
    let environment = TestEnvironment::new(&[("s", spec)], "require_mcp_auth: false");
    let hub = environment.start_http_hub();
    let client =
        hub.connect_client("/mcp", "", ProtocolGeneration::Modern).with_header("mcp-param-region", "eu");
    let params = json!({"name": "s__echo", "arguments": {"region": "eu"}});
    let cases = [
        ("mcp-name", "s__echo", "s__other"),
        ("mcp-method", "tools/call", "tools/list"),
        ("mcp-protocol-version", "2026-07-28", "2025-11-25"),
        ("mcp-param-region", "eu", "us"),
    ];
    for (name, correct_value, other_value) in cases {
        let send_request = |first_value, second_value| {
            let client =
                client.clone().with_header(&name.to_uppercase(), first_value).with_header(name, second_value);
            client.post_request("tools/call", params.clone())
        };
        for response in [send_request(correct_value, other_value), send_request(other_value, correct_value)] {
            assert_eq!(response.status, 400, "{name}");
            let reply = response.read_response();
            assert_eq!((reply.get_error_code(), &reply.json["id"]), (&json!(HEADER_MISMATCH), &json!(1)));
            assert_contains(reply.raw, &format!("the {name} header is repeated"));
        }
        send_request(correct_value, correct_value).read_response().expect_text();
    }
    assert_eq!(environment.get_received_messages("s", "tools/call").len(), cases.len());
}

#[test]
fn rejects_conflicting_session_ids_for_every_http_method() {
    let environment = TestEnvironment::new(&[], "require_mcp_auth: false");
    let hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp", "", ProtocolGeneration::Legacy);
    let session_id = client.headers["mcp-session-id"].clone();
    let ambiguous_client =
        client.clone().with_header("MCP-SESSION-ID", &session_id).with_header("mcp-session-id", "other");
    assert_eq!(ambiguous_client.post_request("ping", json!({})).status, 400);
    for method in ["GET", "DELETE"] {
        assert_eq!(ambiguous_client.send_raw_request(method, "").status, 400, "{method}");
    }
    client.send_request("ping", json!({})).expect_result();
}
