//! The memory that the hub holds on behalf of callers, and clients that stop reading.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

/// Sends a tool call in the session of `client`, and returns the connection without reading from it.
fn start_unread_call(hub: &HttpHub, client: &HttpClient, id: usize, params: Value) -> TcpStream {
    let body = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string();
    let headers: String = client.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let mut stream = TcpStream::connect(&hub.address).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    write!(
        stream,
        "POST /mcp HTTP/1.1\r\n{headers}content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    stream
}

fn read_response_start(stream: &mut TcpStream) -> String {
    let mut bytes = Vec::new();
    stream.take(400).read_to_end(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn detached_calls_hold_at_most_the_identitys_budget() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "max_held_bytes_per_identity: 1MB");
    let (tokens, hub) =
        (["first", "second"].map(|name| environment.create_token(name)), environment.start_http_hub());
    let [first, second] = tokens.map(|token| hub.connect_client("/mcp", &token, ProtocolGeneration::Modern));
    let arguments = json!({"padding": "x".repeat(300_000), "gate": environment.resolve_path("gate")});
    let params = json!({"name": "call_tool", "arguments": {"tool": "s__wait", "arguments": arguments, "detach": true}});
    let start_call = |client: &HttpClient| client.post_request("tools/call", params.clone());

    assert_eq!([(); 3].map(|()| start_call(&first).status), [200; 3]);
    let refusal = start_call(&first);
    assert_eq!((refusal.status, &*refusal.headers["retry-after"]), (429, "1"));
    assert_contains(refusal.read_response().raw, "`max_held_bytes_per_identity` is 1MB");
    first.clone().call_tool("s__echo", json!({})).expect_text();
    assert_eq!(start_call(&second).status, 200);
    assert_contains(environment.run_command("audit --denied --token first"), "too many bytes are held");

    // A stdio agent gets the refusal as a result.
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let responses = [(); 4].map(|()| agent.send_request("tools/call", params.clone()));
    assert_eq!(responses[2].expect_json()["status"], "accepted");
    assert_contains(responses[3].expect_error_text(), "too many bytes are held");

    environment.write_file("gate", "");
    wait_until("the bytes are released", || (start_call(&first).status == 200).then_some(()));
}

#[test]
fn request_waits_for_a_call_in_flight_to_release_its_bytes() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "max_held_bytes_per_identity: 100KB");
    let (token, hub) = (environment.create_token("t"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Legacy);
    let padding = "x".repeat(80_000);
    let arguments = json!({"padding": padding, "gate": environment.resolve_path("gate")});
    let _blocking_call =
        start_unread_call(&hub, &client, 1, json!({"name": "s__wait", "arguments": arguments}));
    environment.wait_for_received_messages("s", "tools/call", 1);

    let mut waiting_call = start_unread_call(
        &hub,
        &client,
        2,
        json!({"name": "s__wait", "arguments": {"padding": padding, "say": "x".repeat(500)}}),
    );
    client.call_tool("s__wait", json!({"say": "small"})).expect_text();
    assert_eq!(environment.get_received_messages("s", "tools/call").len(), 2);
    environment.write_file("gate", "");
    assert_contains(read_response_start(&mut waiting_call), "200 OK");
}

#[test]
fn unread_replies_hold_at_most_the_identitys_budget() {
    let environment =
        TestEnvironment::new(&[("s", json!({}))], "verbatim: true\nmax_held_bytes_per_identity: 40MB");
    let (token, hub) = (environment.create_token("t"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Legacy);
    let params = json!({"name": "s__big", "arguments": {"bytes": 16 * MIB}});
    let mut unread_streams =
        Vec::from_iter((0..2).map(|id| start_unread_call(&hub, &client, id, params.clone())));
    unread_streams.iter_mut().for_each(|stream| assert_contains(read_response_start(stream), "xxx"));

    let error = client.send_request("tools/call", params.clone()).expect_error_text();
    assert_contains(&error, "the request ran, but its response was dropped");
    assert_contains(&error, "`max_held_bytes_per_identity` is 40MB");
    drop(unread_streams);
    wait_until("the bytes are released", || {
        Some(client.send_request("tools/call", params.clone())).filter(|response| !response.is_tool_error())
    });
}

#[test]
fn timeout_and_revocation_apply_while_the_client_does_not_read() {
    for (config, command) in [("call_timeout: 5s", "token list"), ("", "token revoke t")] {
        let environment = TestEnvironment::new(&[("s", json!({"config": {"share": "all"}}))], config);
        let (token, hub) = (environment.create_token("t"), environment.start_http_hub());
        let client = hub.connect_client("/mcp", &token, ProtocolGeneration::Legacy);
        // The server sends `say` back as progress, which overfills the socket's buffers.
        let arguments = json!({"say": "x".repeat(8 * MIB), "gate": environment.resolve_path("gate")});
        let params = json!({"name": "s__wait", "arguments": arguments, "_meta": {"progressToken": 1}});
        let mut stream = start_unread_call(&hub, &client, 1, params);
        assert_contains(read_response_start(&mut stream), "text/event-stream");
        environment.run_command(command);
        wait_until("the call is cancelled", || {
            environment.read_file("specs/s.journal").contains("notifications/cancelled").then_some(())
        });
    }
}

/// The spec of a server with a catalog of about 2 MB, whose descriptions contain `version`.
fn build_catalog_spec(version: usize) -> Value {
    let description = format!("Version {version}. {}", "Filler text. ".repeat(800));
    let tools =
        (0..200).map(|index| build_tool_definition(&format!("tool_{index}"), &description, Value::Null));
    json!({"tools": Value::from_iter(tools.chain([json!("announce")])), "config": {"trust": "auto", "share": "all"}})
}

#[test]
fn equal_profiles_share_one_tool_list() {
    let profiles = Value::from_iter(
        (0..30).map(|index| (format!("p{index}"), json!({"tools": {"deny": ["s:tool_0"]}}))),
    );
    let environment = TestEnvironment::new(&[("s", build_catalog_spec(0))], &format!("profiles: {profiles}"));
    let (token, hub) = (environment.create_token("t"), environment.start_http_hub());
    let list_tools = |index: usize| {
        let mut client = hub.connect_client(&format!("/mcp/p/p{index}"), &token, ProtocolGeneration::Legacy);
        assert_eq!(client.list_tool_names().len(), 200);
    };
    (0..2).for_each(list_tools);
    let baseline = MemoryBaseline::new(&hub.get_process_id());
    (2..30).for_each(list_tools);
    baseline.assert_growth_below(20 * MIB);
}

#[test]
fn idle_sessions_retain_no_outdated_view() {
    let environment = TestEnvironment::new(&[("s", build_catalog_spec(0))], "");
    let (token, hub) = (environment.create_token("t"), environment.start_http_hub());
    let list_new_version = |version: usize| {
        let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Legacy);
        environment.write_spec("s", &build_catalog_spec(version));
        client.announce_tool_change();
        let marker = format!("Version {version}.");
        wait_until("the new catalog is listed", || {
            client.send_request("tools/list", json!({})).raw.contains(&marker).then_some(())
        });
    };
    (1..=5).for_each(list_new_version);
    let baseline = MemoryBaseline::new(&hub.get_process_id());
    (6..=30).for_each(list_new_version);
    baseline.assert_growth_below(50 * MIB);
}
