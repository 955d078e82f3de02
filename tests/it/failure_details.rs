//! HTTP callers get the kind of a server's failure. Its details go to the log and to stdio agents.

use crate::support::*;

#[track_caller]
fn assert_redacted(message: &str, expected_summary: &str, details: &str) {
    assert_contains(message, expected_summary);
    assert!(!message.contains(details), "`{details}` is in:\n{message}");
}

#[track_caller]
fn wait_for_log(environment: &TestEnvironment, command: &str, details: &str) {
    wait_until(&format!("`{command}` shows `{details}`"), || {
        environment.run_command(command).contains(details).then_some(())
    });
}

#[test]
fn crash_of_a_shared_server_gives_tokens_only_the_exit_status() {
    let environment = TestEnvironment::new(&[("s", json!({"config": {"share": "all"}}))], "");
    let hub = environment.start_http_hub();
    let [mut first, second] = ["a", "b"]
        .map(|name| hub.connect_client("/mcp", &environment.create_token(name), ProtocolGeneration::Modern));
    let wait_arguments = json!({"gate": environment.resolve_path("gate")});
    let mut pending_call = second.post_request(
        "tools/call",
        json!({"name": "s__wait", "arguments": wait_arguments, "_meta": {"progressToken": 1}}),
    );
    pending_call.next();
    let detached_arguments = json!({"tool": "s__wait", "arguments": wait_arguments, "detach": true});
    let call_id = second.clone().call_tool("call_tool", detached_arguments).expect_json()["callId"].clone();
    environment.wait_for_received_messages("s", "tools/call", 2);

    let mut crash_server =
        || first.call_tool("s__crash", json!({"say": "private query"})).expect_error_text();
    assert_redacted(&crash_server(), "server s exited (exit status: 3)", "private query");
    assert_redacted(&pending_call.read_response().expect_error_text(), "exit status: 3", "private query");
    let detached_outcome = wait_until("the detached call ends", || {
        let reply = second.clone().call_tool("poll_result", json!({"callId": call_id}));
        reply.raw.contains("exit status").then_some(reply.raw)
    });
    assert_redacted(&detached_outcome, "exit status: 3", "private query");

    let backoff_message = wait_until("restarts are delayed", || {
        Some(crash_server()).filter(|message| message.contains("tried again in"))
    });
    assert_redacted(&backoff_message, "exit status: 3", "private query");
    wait_for_log(&environment, "logs", "private query");
}

#[test]
fn start_failures_give_tokens_no_output_paths_or_addresses() {
    let secret_command = ["/bin/sh", "-c", "echo vault-diagnostics >&2; exit 1"];
    let secrets = format!("secrets: {}", json!({"key": {"command": secret_command}}));
    let closed_port = find_free_port();
    let cases = [
        (json!({"startup_error": "stderr-text"}), "exit status: 4", "stderr-text".to_owned()),
        (json!({"errors": {"initialize": "handshake-text"}}), "refused initialize", "handshake-text".into()),
        (json!({"errors": {"tools/list": "listing-text"}}), "refused tools/list", "listing-text".into()),
        (json!({"config": {"command": "private-command"}}), "cannot start", "private-command".into()),
        (json!({"config": {"env": {"K": "${file:private-path}"}}}), "cannot start", "private-path".into()),
        (json!({"config": {"env": {"K": "${secret:key}"}}}), "cannot start", "vault-diagnostics".into()),
        (build_remote_spec(closed_port, "/mcp"), "cannot be reached", format!("127.0.0.1:{closed_port}")),
    ];
    for (spec, expected_summary, details) in cases {
        let environment = TestEnvironment::new(&[("s", spec)], &secrets);
        let hub = environment.start_http_hub();
        let token = environment.create_token("t");
        let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
        let mut single_server_client = hub.connect_client("/mcp/s/s", &token, ProtocolGeneration::Legacy);
        let replies = [
            client.call_tool("s__echo", json!({})),
            client.call_tool("list_servers", json!({})),
            client.call_tool("describe_tool", json!({"tool": "s__echo"})),
            single_server_client.send_request("prompts/get", json!({"name": "greet"})),
            single_server_client.send_request("resources/read", json!({"uri": "note://s"})),
            single_server_client.send_request("resources/subscribe", json!({"uri": "note://s"})),
        ];
        for reply in replies {
            assert_redacted(&reply.raw, expected_summary, &details);
        }
        assert!(!client.call_tool("stats", json!({})).raw.contains(&details));
        wait_for_log(&environment, "logs", &details);
        assert_contains(
            environment
                .start_stdio_client("", ProtocolGeneration::Legacy)
                .call_tool("s__echo", json!({}))
                .expect_error_text(),
            &details,
        );
    }
}

#[test]
fn http_error_body_goes_to_the_server_log() {
    let environment = TestEnvironment::new(&[], "");
    // This fixture answers a request that contains `quote_me` with 500 and its `Authorization` header.
    let (_server, port) = environment.start_http_fixture("remote", json!({"oauth": {"epoch": 1}}));
    let mut spec = build_remote_spec(port, "/mcp");
    spec["config"]["headers"] = json!({"Authorization": "Bearer key.1"});
    environment.write_config(&[("s", spec)], "");
    let hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp", &environment.create_token("t"), ProtocolGeneration::Modern);
    assert_redacted(
        &client.call_tool("s__echo", json!({"quote_me": 1})).expect_error_text(),
        "answered HTTP 500",
        "***",
    );
    wait_for_log(&environment, "logs s", "***");
}
