//! Recovery from the faults of remote servers.

use crate::support::*;

fn start_remote_server(spec: Value, path: &str) -> (TestEnvironment, ChildGuard, StdioClient) {
    let environment = TestEnvironment::new(&[], "");
    let (server, port) = environment.start_http_fixture("remote", spec);
    environment.write_config(&[("s", build_remote_spec(port, path))], "");
    let agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    (environment, server, agent)
}

#[test]
fn expired_session_is_initialized_again_once() {
    let (environment, _server, mut agent) = start_remote_server(json!({}), "/mcp");
    agent.call_tool("s__echo", json!({})).expect_text();
    environment.write_spec("remote", &json!({"is_http": true, "session": "second"}));
    (0..5).for_each(|id| agent.start_call(id, "s__wait", json!({"say": "again"})));
    (0..5).for_each(|id| assert_eq!(agent.wait_for_response(id).expect_text(), "again"));
    assert_eq!(environment.get_received_messages("remote", "initialize").len(), 2);
    assert_eq!(agent.call_tool("s__info", json!({})).expect_json()["count"], 7, "each ran once");
    environment.run_command("stop");
    assert!(
        environment.read_request_log("remote").iter().any(|entry| entry["request"] == "DELETE /mcp HTTP/1.1")
    );
}

#[test]
fn call_with_unknown_outcome_is_not_retried() {
    let (environment, _server, mut agent) = start_remote_server(json!({}), "/mcp");
    for (index, (fault, expected_error)) in
        [("drop", "dropped the connection"), ("end", "without a reply"), ("silence", "timed out")]
            .into_iter()
            .enumerate()
    {
        let timeout = (fault == "silence").then_some(500);
        let error = agent
            .call_tool(
                "call_tool",
                json!({"tool": "s__echo", "arguments": {"stall": fault}, "timeout_ms": timeout}),
            )
            .expect_error_text();
        assert_contains(&error, expected_error);
        assert_contains(&error, "outcome of the call is unknown");
        assert_eq!(
            environment.wait_for_received_messages("remote", "tools/call", index + 1).len(),
            index + 1
        );
    }
    environment.wait_for_received_messages("remote", "notifications/cancelled", 1);
    agent.call_tool("s__echo", json!({})).expect_text();
}

#[test]
fn interrupted_stream_with_event_ids_is_resumed() {
    let (environment, _server, mut agent) = start_remote_server(json!({}), "/mcp");
    assert_eq!(agent.call_tool("s__echo", json!({"stall": "resume"})).expect_text(), "resumed");
    assert_eq!(environment.get_received_messages("remote", "tools/call").len(), 1);
}

#[test]
fn follows_redirects_only_within_the_origin() {
    start_remote_server(json!({"moved_to": "/mcp/"}), "/moved")
        .2
        .call_tool("s__echo", json!({}))
        .expect_text();
    let other_environment = TestEnvironment::new(&[], "");
    let (_other, port) = other_environment.start_http_fixture("other", json!({}));
    let (_environment, _server, mut agent) =
        start_remote_server(json!({"moved_to": format!("http://127.0.0.1:{port}/mcp")}), "/moved");
    assert_contains(agent.call_tool("s__echo", json!({})).expect_error_text(), "another origin");
    assert_eq!(other_environment.read_request_log("other").len(), 1, "it only started");
}

#[test]
fn oversized_reply_fails_only_its_call() {
    let (environment, _server, mut agent) = start_remote_server(json!({}), "/mcp");
    assert_contains(agent.call_tool("s__big", json!({"bytes": 65 << 20})).expect_error_text(), "64 MiB");
    environment.write_config(&[("local", json!({}))], "");
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    assert_contains(agent.call_tool("local__big", json!({"bytes": 65 << 20})).expect_error_text(), "64 MiB");
    assert_contains(
        agent
            .call_tool("local__raw", json!({"result": "[".repeat(600) + &"]".repeat(600)}))
            .expect_error_text(),
        "512 levels",
    );
    assert_eq!(agent.call_tool("local__info", json!({})).expect_json()["count"], 3);
}

#[test]
fn secrets_appear_in_no_listing_error_or_log() {
    let environment = TestEnvironment::new(&[], "");
    let port = environment.start_http_fixture("probe", json!({})).1;
    let script = "echo \"env $TOKEN args $1 $2\" >&2; exit 1";
    let local = json!({"command": "sh", "args": ["-c", script, "sh", "--key=MARKER-flag", "MARKER-plain"], "env": {"TOKEN": "MARKER-env"}});
    let url =
        format!("http://user:MARKER-password@127.0.0.1:{port}/MARKER-path-segment/mcp?key=MARKER-query");
    environment.write_config(
        &[
            ("local", json!({"config": local})),
            ("far", json!({"config": {"url": url, "headers": {"X-Key": "MARKER-header"}}})),
        ],
        "",
    );
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let mut outputs =
        Vec::from(["local__x", "far__x", "list_servers"].map(|tool| agent.call_tool(tool, json!({})).raw));
    assert_contains(&outputs[0], "env *** args --key=*** ***");
    for command in
        ["list", "doctor --probe", "status", "tools", "logs", "logs local", "stats --tools", "audit"]
    {
        outputs.extend(
            ["", "--json"]
                .map(|flag| environment.try_run_command(&format!("{command} {flag}")))
                .map(|output| output.stdout + &output.stderr),
        );
    }
    outputs.iter().for_each(|text| assert!(!text.contains("MARKER"), "{text}"));
}
