//! Tokens, their limits, and the audit log.

use rustix::process::Signal;

use crate::support::ProtocolGeneration::{Legacy, Modern};
use crate::support::*;

fn get_http_status(hub: &HttpHub, token: &str) -> u16 {
    hub.new_uninitialized_client("/mcp", token, Modern).post_request("tools/list", json!({})).status
}

/// The concatenated content of all files at or below `path`.
fn read_files_recursively(path: &std::path::Path) -> Vec<u8> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| read_files_recursively(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read(path).unwrap_or_default(),
    }
}

#[test]
fn token_secret_is_never_stored_or_forwarded() {
    let environment = TestEnvironment::new(&[], "");
    let (_server, port) = environment.start_http_fixture("remote", json!({}));
    environment.write_config(&[("s", build_remote_spec(port, "/mcp"))], "");
    let hub = environment.start_http_hub();
    let token = environment.create_token("t");
    assert_eq!(token.strip_prefix("mcphub_").unwrap().len(), 64);
    hub.connect_client("/mcp", &token, Legacy)
        .with_header("x-api-key", &token)
        .with_header("cookie", &token)
        .call_tool("s__echo", json!({}))
        .expect_text();
    assert_contains(environment.run_failing_command("token create --name t"), "mcphub token rotate t");
    assert_contains(
        environment.run_failing_command("token create --name u --profile nope"),
        "unknown profile",
    );
    assert!(environment.run_json_command("token list")["tokens"][0]["expires"].is_string());
    environment.run_command("stop");
    let stored_text = String::from_utf8_lossy(&read_files_recursively(&environment.resolve_path("")))
        .into_owned()
        + &environment.run_command("token list")
        + &environment.run_command("audit");
    assert_contains(&stored_text, "token create t");
    assert!(!stored_text.contains(token.strip_prefix("mcphub_").unwrap()));
}

#[test]
fn revocation_closes_streams_and_survives_sigkill() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let hub = environment.start_http_hub();
    let token = environment.create_token("t");
    let other_token = environment.create_token("other --expires never");
    let legacy_client = hub.connect_client("/mcp", &token, Legacy);
    let modern_client = hub.connect_client("/mcp", &token, Modern);
    let blocked_call = json!({"name": "s__wait", "arguments": {"gate": environment.resolve_path("gate")}, "_meta": {"progressToken": 1}});
    let streams = [
        legacy_client.send_raw_request("GET", ""),
        legacy_client.post_request("tools/call", blocked_call),
        modern_client.post_request("subscriptions/listen", json!({"notifications": {}})),
    ];
    environment.run_command("token revoke t");
    assert_eq!(
        [
            legacy_client.post_request("ping", json!({})).status,
            get_http_status(&hub, &token),
            get_http_status(&hub, &other_token)
        ],
        [401, 401, 200]
    );
    let messages = Vec::from_iter(streams.into_iter().flatten());
    assert!(!messages.is_empty(), "the streams must have started before the revocation");
    for message in messages {
        assert!(message.json.get("result").is_none(), "{}", message.raw);
    }
    send_signal(&hub.process.0.id().into(), Signal::KILL);
    assert_eq!(get_http_status(&environment.start_http_hub(), &token), 401);
}

#[test]
fn rotation_keeps_results_but_name_reuse_does_not() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "agents: {t: {}}");
    let hub = environment.start_http_hub();
    let original_token = environment.create_token("t");
    let preview = hub
        .connect_client("/mcp", &original_token, Modern)
        .call_tool("s__big", json!({"lines": 2000}))
        .expect_json();
    let result_reference = json!({"callId": preview["callId"]});
    let rotated_token = environment.run_command("token rotate t");
    assert_eq!(get_http_status(&hub, &original_token), 401);
    let mut rotated_client = hub.connect_client("/mcp", rotated_token.trim(), Modern);
    rotated_client.call_tool("get_result", result_reference.clone()).expect_json();
    assert_eq!(rotated_client.call_tool("stats", json!({})).expect_json()["totals"]["calls"], 1);

    environment.run_command("token revoke t");
    let same_name_clients: [Box<dyn McpClient>; 2] = [
        Box::new(hub.connect_client("/mcp", &environment.create_token("t"), Modern)),
        Box::new(environment.start_stdio_client("--agent t", Legacy)),
    ];
    for mut client in same_name_clients {
        assert_eq!(
            client.call_tool("get_result", result_reference.clone()).expect_error_text(),
            client.call_tool("get_result", json!({"callId": "1"})).expect_error_text()
        );
        assert_eq!(client.call_tool("stats", json!({})).expect_json()["totals"]["calls"], 0);
    }
    let entries =
        environment.run_json_command("audit --token t --since 1h")["entries"].as_array().unwrap().clone();
    assert_eq!(
        Vec::from_iter(entries.iter().map(|entry| &entry["what"])),
        ["token create t", "token rotate t", "token revoke t", "token create t"]
    );
}

#[test]
fn audit_rejects_only_a_token_name_that_is_unknown() {
    let environment = TestEnvironment::new(&[], "");
    environment.create_token("active");
    environment.create_token("revoked");
    environment.run_command("token revoke revoked");
    let error = environment.run_failing_command("audit --token actve");
    assert_contains(&error, "actve");
    assert_eq!(error, environment.run_failing_command("token revoke actve"));
    for name in ["active", "revoked", "oidc:user"] {
        let report = environment.run_json_command(&format!("audit --denied --token {name}"));
        assert_eq!(report["entries"], json!([]), "{name}");
    }
}

#[test]
fn expired_or_orphaned_token_is_refused() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "agents: {a: {}}\nprofiles: {p: {}}");
    let hub = environment.start_http_hub();
    let [expiring_token, profile_token, agent_token] =
        ["brief --expires 1s", "bound --profile p", "routed --agent a"]
            .map(|arguments| environment.create_token(arguments));
    let client = hub.connect_client("/mcp", &profile_token, Legacy);
    assert_contains(
        environment.try_run_command("profile delete p").stderr,
        "token bound is bound to this profile",
    );
    assert_eq!(client.post_request("tools/list", json!({})).status, 403);
    environment.write_config(&[("s", json!({}))], "");
    assert_eq!(
        environment.run_json_command("access explain --tool s__echo --token routed")["allowed"],
        false
    );
    assert_eq!(get_http_status(&hub, &agent_token), 403);
    wait_until("the token expires", || (get_http_status(&hub, &expiring_token) == 401).then_some(()));
    assert_eq!(
        environment.run_json_command("access explain --tool s__echo --token brief")["fix"],
        "mcphub token rotate brief"
    );
}

#[test]
fn session_id_is_rejected_with_another_token() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "profiles: {none: {servers: []}}");
    let hub = environment.start_http_hub();
    let mut owner_client = hub.connect_client("/mcp", &environment.create_token("wide"), Legacy);
    let other_client = owner_client.clone().with_header(
        "authorization",
        &format!("Bearer {}", environment.create_token("narrow --profile none")),
    );
    assert_eq!(
        [
            other_client.post_request("tools/list", json!({})).status,
            other_client.send_raw_request("GET", "").status,
            other_client.send_raw_request("DELETE", "").status
        ],
        [404; 3]
    );
    owner_client.call_tool("s__echo", json!({})).expect_text();
}

#[test]
fn limits_report_retry_time_and_apply_per_token() {
    let environment =
        TestEnvironment::new(&[("s", Modern.build_spec())], "profiles: {slow: {rate_limit: 3/h}, wide: {}}");
    let hub = environment.start_http_hub();
    let tokens = ["a --profile slow", "b --profile slow", "single --max-concurrent 1"]
        .map(|arguments| environment.create_token(arguments));
    let [mut limited_client, mut same_profile_client, mut serial_client] =
        tokens.each_ref().map(|token| hub.connect_client("/mcp", token, Modern));
    for _ in 0..3 {
        limited_client.call_tool("call_tool", json!({"tool": "echo"})).expect_text();
    }
    for mut client in [limited_client, hub.connect_client("/mcp/p/wide", &tokens[0], Legacy)] {
        assert_contains(
            client.call_tool("s__echo", json!({"secret": "MARKER"})).expect_error_text(),
            "the rate limit of 3/h is reached; retry in 1",
        );
    }

    let mut hourly_client =
        hub.connect_client("/mcp", &environment.create_token("once --rate-limit 1/h"), Modern);
    hourly_client.call_tool("s__echo", json!({})).expect_text();
    assert_contains(
        hourly_client.call_tool("s__echo", json!({})).expect_error_text(),
        "the rate limit of 1/h is reached",
    );

    let blocked_response = serial_client.post_request(
        "tools/call",
        json!({"name": "s__wait", "arguments": {"gate": environment.resolve_path("gate")}, "_meta": {"progressToken": 1}}),
    );
    assert_contains(serial_client.call_tool("s__echo", json!({})).expect_error_text(), "max_concurrent is 1");
    same_profile_client.call_tool("s__echo", json!({})).expect_text();
    environment.write_file("gate", "");
    blocked_response.read_response().expect_text();
    serial_client.call_tool("s__echo", json!({})).expect_text();
    assert_eq!(environment.get_received_messages("s", "tools/call").len(), 7);
    let audit = environment.run_command("audit --denied");
    assert!(
        audit.contains("rate limit") && audit.contains("max_concurrent") && !audit.contains("MARKER"),
        "{audit}"
    );
}
