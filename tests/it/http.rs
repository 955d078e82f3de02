//! The HTTP listener.

use std::io::{BufReader, Write};
use std::net::TcpStream;

use crate::support::*;

#[test]
fn rejects_invalid_tokens_hosts_and_origins() {
    let environment = TestEnvironment::new(
        &[("s", json!({}))],
        "allowed_hosts: [hub.example]\nallowed_origins: ['https://app.example']",
    );
    let hub = environment.start_http_hub();
    let token = environment.create_token("t");
    for invalid_token in ["", "mcphub_wrong"] {
        let response = hub
            .new_uninitialized_client("/mcp", invalid_token, ProtocolGeneration::Modern)
            .post_request("tools/list", json!({}));
        assert_eq!(
            (response.status, response.headers["www-authenticate"].starts_with("Bearer")),
            (401, true)
        );
        assert_contains(response.read_response().raw, "mcphub token create --name");
    }
    let get_status = |header, value| {
        hub.new_uninitialized_client("/mcp", &token, ProtocolGeneration::Modern)
            .with_header(header, value)
            .post_request("server/discover", json!({}))
            .status
    };
    for (header, value) in [
        ("host", "evil.example"),
        ("host", "127.0.0.1.evil.example"),
        ("origin", "http://evil.example"),
        ("origin", "null"),
        ("origin", "http://localhost.evil.example"),
    ] {
        assert_eq!(get_status(header, value), 403, "{value}");
    }
    for (header, value) in [
        ("host", "localhost:1"),
        ("host", "[::1]:1"),
        ("host", "hub.example"),
        ("origin", "http://localhost:3000"),
        ("origin", "https://app.example"),
    ] {
        assert_eq!(get_status(header, value), 200, "{value}");
    }
    hub.new_uninitialized_client("/mcp", "", ProtocolGeneration::Modern)
        .with_header("x-api-key", &token)
        .call_tool("s__echo", json!({}))
        .expect_text();
    assert_eq!(
        ["/healthz", "/readyz"].map(|path| hub
            .new_uninitialized_client(path, "", ProtocolGeneration::Legacy)
            .send_raw_request("GET", "")
            .status),
        [200, 200]
    );
}

#[test]
fn authentication_can_be_disabled_only_on_loopback() {
    let environment = TestEnvironment::new(&[], "require_mcp_auth: false");
    assert_contains(environment.run_failing_command("serve --listen 0.0.0.0:0"), "loopback address only");
    let hub = HttpHub::start_process(&mut environment.build_command("serve --listen 0 --require-mcp-auth"));
    assert_eq!(
        hub.new_uninitialized_client("/mcp", "", ProtocolGeneration::Modern)
            .post_request("tools/list", json!({}))
            .status,
        401
    );
}

#[test]
fn anonymous_callers_share_one_identity_across_restarts() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "require_mcp_auth: false");
    let first_hub = environment.start_http_hub();
    let call_id = first_hub
        .connect_client("/mcp", "", ProtocolGeneration::Legacy)
        .call_tool("s__big", json!({"lines": 2000}))
        .expect_json()["callId"]
        .clone();
    environment.run_command("stop");
    environment
        .start_http_hub()
        .connect_client("/mcp", "", ProtocolGeneration::Modern)
        .call_tool("get_result", json!({"callId": call_id}))
        .expect_json();
}

#[test]
fn modern_headers_must_match_the_body() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "require_mcp_auth: false");
    let hub = environment.start_http_hub();
    let client = hub.connect_client("/mcp", "", ProtocolGeneration::Modern);
    for (header, value) in
        [("mcp-name", "s__info"), ("mcp-method", "tools/list"), ("mcp-protocol-version", "2025-11-25")]
    {
        let response =
            client.clone().with_header(header, value).post_request("tools/call", json!({"name": "s__echo"}));
        assert_eq!(
            (response.status, response.read_response().get_error_code().clone()),
            (400, json!(-32020))
        );
    }
    assert!(environment.get_received_messages("s", "tools/call").is_empty());
    assert_eq!(
        ["ping", "initialize"].map(|method| client.post_request(method, json!({})).status),
        [404, 404]
    );
    assert_eq!(client.send_raw_request("GET", "").status, 405);
    assert_eq!(client.send_raw_request("POST", "{").status, 400);
    assert_eq!(client.send_raw_request("POST", &" ".repeat(65 * MIB)).status, 413);
}

#[test]
fn second_event_stream_replaces_the_first_and_delete_closes_the_session() {
    let environment =
        TestEnvironment::new(&[("s", json!({"config": {"share": "none"}}))], "require_mcp_auth: false");
    let hub = environment.start_http_hub();
    assert_eq!(
        hub.new_uninitialized_client("/mcp", "", ProtocolGeneration::Legacy)
            .post_request("tools/list", json!({}))
            .status,
        400
    );
    let mut client = hub.connect_client("/mcp", "", ProtocolGeneration::Legacy);
    let pid = client.call_tool("s__info", json!({})).expect_json()["pid"].clone();
    client.list_tool_names();
    let mut first_stream = client.send_raw_request("GET", "");
    let mut second_stream = client.send_raw_request("GET", "");
    assert!(first_stream.next().is_none());
    environment.write_spec("s", &json!({"tools": ["announce", "info"]}));
    client.call_tool("s__announce", json!({"method": "notifications/tools/list_changed"})).expect_text();
    assert_eq!(second_stream.next().unwrap().json["method"], "notifications/tools/list_changed");
    assert_eq!(client.call_tool("s__info", json!({})).expect_json()["pid"], pid);

    assert_eq!(client.send_raw_request("DELETE", "").status, 200);
    assert_eq!(client.post_request("ping", json!({})).status, 404);
    wait_until("its instance stops", || (!is_alive(&pid)).then_some(()));
}

#[test]
fn idle_session_expires_and_stops_its_instance() {
    let config = "require_mcp_auth: false\nsession_timeout: 2s";
    // On a shared store, the session's record would outlive it briefly.
    let environment =
        TestEnvironment::new(&[("s", json!({"config": {"share": "none"}}))], config).with_sled_store();
    let hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp", "", ProtocolGeneration::Legacy);
    let pid = client.call_tool("s__info", json!({})).expect_json()["pid"].clone();
    wait_until("its instance stops", || (!is_alive(&pid)).then_some(()));
    assert_eq!(client.post_request("ping", json!({})).status, 404);
}

#[test]
fn single_server_endpoint_is_transparent() {
    let environment = TestEnvironment::new(
        &[("s", json!({"tools": ["big", "fail"], "instructions": "Mine."})), ("other", json!({}))],
        "expose: lazy\nrequire_mcp_auth: false",
    );
    let hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp/s/s", "", ProtocolGeneration::Modern);
    assert_eq!(client.send_request("server/discover", json!({})).expect_result()["instructions"], "Mine.");
    assert_eq!(client.list_field_values("tools/list", "tools", "name"), ["big", "fail"]);
    assert_eq!(client.list_field_values("prompts/list", "prompts", "name"), ["greet"]);
    assert_eq!(client.call_tool("big", json!({"bytes": 100_000})).expect_text().len(), 100_000);
    let error = json!({"code": -32603, "message": "boom", "data": [1]});
    assert_eq!(client.call_tool("fail", error.clone()).json["error"], error);
    assert_eq!(
        client.call_tool("call_tool", json!({"tool": "other__echo"})).expect_json()["name"],
        "call_tool",
        "the call is forwarded to the server"
    );
    assert!(environment.get_started_pids("other").is_empty());
    assert_eq!(
        ["/mcp/s/unknown", "/mcp/p/unknown", "/unknown"].map(|path| hub
            .new_uninitialized_client(path, "", ProtocolGeneration::Modern)
            .post_request("tools/list", json!({}))
            .status),
        [404; 3]
    );
}

#[test]
fn connection_serves_consecutive_and_pipelined_requests() {
    let environment =
        TestEnvironment::new(&[("s", json!({}))], "require_mcp_auth: false\nresponse_budget: 0");
    let hub = environment.start_http_hub();
    let client = hub.connect_client("/mcp", "", ProtocolGeneration::Legacy);
    let session_id = &client.headers["mcp-session-id"];
    let format_request = |result_bytes: usize, extra_headers: &str| {
        let params = json!({"name": "s__big", "arguments": {"bytes": result_bytes}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
        let headers = format!("host: localhost\r\nmcp-session-id: {session_id}\r\n{extra_headers}");
        format!("POST /mcp HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
    };
    let mut stream = BufReader::new(TcpStream::connect(&hub.address).unwrap());
    stream.get_ref().set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    // Returns the `Connection` header of the response.
    let mut send_text = |text: &str, expected_bytes: usize| {
        stream.get_mut().write_all(text.as_bytes()).unwrap();
        let (_, mut headers) = h1::read_head(&mut stream).unwrap();
        let response = ReceivedMessage::parse_message(h1::read_body(&mut stream, &headers).unwrap());
        assert_eq!(response.expect_text().len(), expected_bytes);
        headers.remove("connection")
    };
    for result_bytes in [1, 8_000_000, 2] {
        assert_eq!(send_text(&format_request(result_bytes, ""), result_bytes), None);
    }
    // One request and the start of the next arrive together.
    let next_request = format_request(4, "");
    assert_eq!(send_text(&(format_request(3, "") + &next_request[..30]), 3), None);
    assert_eq!(send_text(&next_request[30..], 4), None);
    assert_eq!(send_text(&format_request(5, "connection: close\r\n"), 5).as_deref(), Some("close"));
    assert_eq!(h1::read_head(&mut stream), None);
}

#[test]
fn request_head_is_limited_to_64_kib() {
    let environment = TestEnvironment::new(&[], "");
    let hub = environment.start_http_hub();
    let get_status_line = |text: &str| {
        let mut stream = BufReader::new(TcpStream::connect(&hub.address).unwrap());
        stream.get_ref().set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.get_mut().write_all(text.as_bytes()).unwrap();
        h1::read_head(&mut stream).unwrap().0
    };
    let unterminated_head = format!("GET /healthz HTTP/1.1\r\nx-padding: {}", "x".repeat(64 << 10));
    assert_contains(get_status_line(&format!("{}\r\n\r\n", &unterminated_head[..63 << 10])), "200");
    assert_contains(get_status_line(&unterminated_head[..64 << 10]), "431");
}
